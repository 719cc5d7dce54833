//! Java properties files, in which Kafka's brokers and clients keep their settings.

use std::io::Read;

const FILE_BYTES_MAX: u64 = 1 << 20;

/// Each name with its value, in the order of the file.
///
/// # Errors
/// Why `file` cannot be read, or is not a properties file.
pub fn read(file: impl Read) -> Result<Vec<(String, String)>, String> {
    let (mut bytes, mut pairs) = (Vec::new(), Vec::new());
    file.take(FILE_BYTES_MAX).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 == FILE_BYTES_MAX {
        return Err("it is 1 MiB or larger; name a .properties file".into());
    }
    java_properties::PropertiesIter::new_with_encoding(&bytes[..], encoding_rs::UTF_8)
        .read_into(|name, value| pairs.push((name, value)))
        .map_err(|error| error.to_string())?;
    match pairs.iter().any(|(name, _)| name.contains(char::is_control)) {
        true => Err("it is not text; name a .properties file".into()),
        false => Ok(pairs),
    }
}
