//! Tells whether a value in the config file has changed, without keeping the value.

/// FNV-1a, because it must not differ between builds.
pub(super) fn fingerprint(value: &str) -> u32 {
    let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    value.bytes().fold(0x811c_9dc5, mix)
}
