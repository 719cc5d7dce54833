//! Places keys as Kafka's Java producer does, so that both send a key to the same partition.

/// The partition for `key`, of a topic with this many.
///
/// # Panics
/// If there are no partitions.
pub fn partition_of(key: &[u8], partitions: usize) -> i32 {
    ((murmur2(key) & 0x7fff_ffff) as usize % partitions) as i32
}

/// MurmurHash2, 32 bits, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let mix = |bits: u32| bits.wrapping_mul(0x5bd1_e995);
    let (words, tail) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for &word in words {
        let word = mix(u32::from_le_bytes(word));
        hash = mix(hash) ^ mix(word ^ (word >> 24));
    }
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}

#[test]
fn keys_go_where_kafka_python_sends_them() {
    let keys = ["", "a", "ab", "abc", "abcd", "user-1234567", "Grüße"];
    assert_eq!(
        keys.map(|key| partition_of(key.as_bytes(), 1000)),
        [681, 524, 434, 107, 100, 879, 359]
    );
}
