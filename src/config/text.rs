//! Reads the files that an operator writes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::Error;

pub(super) const FILE_BYTES_MAX: u64 = 4 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A configuration or password file, without its byte-order mark.
pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(path, None, error))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(Error::new(path, None, "the file is larger than 4 MiB"));
    }
    let marks = bytes.chunks(BYTE_ORDER_MARK.len());
    let marks = marks.take_while(|chunk| *chunk == BYTE_ORDER_MARK).count();
    Ok(bytes.split_off(marks * BYTE_ORDER_MARK.len()))
}

pub(super) fn read(path: &Path) -> Result<String, Error> {
    decode(path, read_bytes(path)?)
}

pub(super) fn decode(path: &Path, bytes: Vec<u8>) -> Result<String, Error> {
    String::from_utf8(bytes).map_err(|_| Error::new(path, None, "the file is not in UTF-8"))
}
