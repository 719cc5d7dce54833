//! CRC-32C, the one checksum of Kafka's batches and of every file.

/// With wide carry-less multiplication, this takes about half the time of the CRC instruction.
pub fn of(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of the bytes that gave `crc`, followed by a few more.
pub fn extend(crc: u32, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc, bytes)
}

#[test]
fn both_agree_at_every_length_and_alignment() {
    assert_eq!(of(b"123456789"), 0xe306_9283);
    let bytes: Vec<u8> = (0..2200_u32).map(|at| (at * at / 7) as u8).collect();
    for (start, end) in (0..64).flat_map(|start| (64..bytes.len()).map(move |end| (start, end))) {
        assert_eq!(of(&bytes[start..end]), extend(of(&bytes[start..64]), &bytes[64..end]));
    }
}
