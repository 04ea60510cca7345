//! Quantities, as people read them.

use std::time::Duration;

pub(crate) fn bytes(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

pub(crate) fn duration(length: Duration) -> String {
    match length.as_micros() {
        micros @ ..1000 => format!("{micros} µs"),
        1000..10_000 => format!("{:.1} ms", length.as_secs_f64() * 1000.0),
        10_000..1_000_000 => format!("{} ms", length.as_millis()),
        _ => format!("{} s", length.as_secs()),
    }
}
