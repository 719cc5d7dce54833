use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

const LIMIT: usize = 1 << 20;

fn two_records(codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    builder.push(20, Some(b"k"), Some(b"first"), &[(b"h", None)]);
    builder.push(10, Some(b"k"), None, &[]);
    builder.finish().bytes().to_vec()
}

fn resealed(mut bytes: Vec<u8>) -> Result<Batch, BatchError> {
    header::write_crc(&mut bytes);
    Batch::validate(bytes.into(), LIMIT)
}

/// A batch that claims two records, with `body` as they are compressed by `codec`.
fn with_body(codec: Codec, body: &[u8]) -> Result<Batch, BatchError> {
    let mut bytes = [&two_records(Codec::None)[..HEADER_LEN], body].concat();
    header::describe(&mut bytes, codec, 2, 20);
    resealed(bytes)
}

#[test]
fn valid_batch_is_not_copied() {
    let bytes = Bytes::from(two_records(Codec::None));
    assert_eq!(Batch::validate(bytes.clone(), 0).unwrap().bytes().as_ptr(), bytes.as_ptr());
}

#[test]
fn each_broken_rule_gets_its_error() {
    let invalid = BatchError::InvalidRecord;
    for (at, byte, error) in [
        (11, 3, BatchError::Corrupt("its length is less than its header")),
        (11, 200, CUT_SHORT),
        (16, 1, BatchError::UnsupportedMagic(1)),
        (22, 5, BatchError::UnsupportedCodec(5)),
        (22, 1, BatchError::Corrupt("its records do not decompress")),
        (22, 0x08, invalid("only the broker may stamp a batch with its append time")),
        (22, 0x20, invalid("clients may not write control batches")),
        (23, 0x80, invalid("its last offset is before its first")),
        (43, 0, invalid("it has a producer id but a negative sequence")),
        (60, 0, invalid("it holds no records")),
        (60, 3, invalid("its last offset disagrees with its record count")),
        (61, 4, invalid("a record is malformed")),
        (64, 2, invalid("its offsets are not consecutive from 0")),
    ] {
        let mut bytes = two_records(Codec::None);
        bytes[at] = byte;
        assert_eq!(resealed(bytes).unwrap_err(), error, "byte {at}");
    }
}

#[test]
fn false_record_count_is_refused() {
    for count in [1, 3, i32::MAX] {
        let mut bytes = two_records(Codec::None);
        header::describe(&mut bytes, Codec::None, count, 20);
        let error = BatchError::InvalidRecord("its record count disagrees with its records");
        assert_eq!(resealed(bytes).unwrap_err(), error);
    }
}

#[test]
fn any_flipped_bit_under_the_crc_is_corruption() {
    let good = two_records(Codec::None);
    for at in 27..good.len() {
        let mut bytes = good.clone();
        bytes[at] ^= 4;
        assert!(matches!(Batch::validate(bytes.into(), LIMIT), Err(BatchError::Corrupt(_))));
    }
}

#[test]
fn two_batches_are_refused_but_can_be_split() {
    let one = two_records(Codec::None);
    let run = one.repeat(3);
    assert_eq!(split(&run[..run.len() - 1]).collect::<Vec<_>>(), [&one, &one]);
    assert!(matches!(Batch::validate(run.into(), LIMIT), Err(BatchError::InvalidRecord(_))));
}

#[test]
fn wrong_max_timestamp_is_corrected() {
    let mut bytes = two_records(Codec::Lz4);
    header::set_max_timestamp(&mut bytes, -1);
    assert_eq!(resealed(bytes).unwrap().bytes(), &two_records(Codec::Lz4));
}

#[test]
fn xerial_snappy_is_read_across_its_blocks() {
    let mut body = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for plain in two_records(Codec::None)[HEADER_LEN..].chunks(7) {
        let block = snap::raw::Encoder::new().compress_vec(plain).unwrap();
        body.extend((block.len() as u32).to_be_bytes());
        body.extend(block);
    }
    assert_eq!(with_body(Codec::Snappy, &body).unwrap().header().record_count(), 2);
}

#[test]
fn bytes_after_the_compressed_records_are_refused() {
    for codec in Codec::ALL {
        let body = &two_records(codec)[HEADER_LEN..];
        assert!(with_body(codec, body).is_ok(), "{codec}");
        assert!(with_body(codec, &[body, b"extra"].concat()).is_err(), "{codec}");
    }
}

#[test]
fn decompression_bomb_is_refused() {
    let too_large = BatchError::TooLarge { bytes_max: LIMIT };
    let zeros = vec![0; LIMIT + 1];
    for &codec in &Codec::ALL[1..] {
        let mut body = Vec::new();
        codec.compress(&zeros, &mut body).unwrap();
        assert_eq!(with_body(codec, &body).unwrap_err(), too_large, "{codec}");
    }
    let size_undeclared = zstd::encode_all(&zeros[..], 0).unwrap();
    assert_eq!(with_body(Codec::Zstd, &size_undeclared).unwrap_err(), too_large);
    assert_eq!(with_body(Codec::Snappy, b"\xff\xff\xff\xff\x07").unwrap_err(), too_large);
}

fn field() -> impl Strategy<Value = Option<Vec<u8>>> {
    option::of(vec(any::<u8>(), 0..200))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn built_records_validate_and_read_back(
        codec in select(&Codec::ALL[..]),
        sent in vec((any::<i64>(), field(), field(), vec(field(), 0..3)), 1..8),
    ) {
        fn named(values: &[Option<Vec<u8>>]) -> Vec<RecordHeader<'_>> {
            values.iter().map(|value| (&b"name"[..], value.as_deref())).collect()
        }
        let mut builder = BatchBuilder::new(codec).producer(7, 8, 9);
        for (timestamp, key, value, headers) in &sent {
            builder.push(*timestamp, key.as_deref(), value.as_deref(), &named(headers));
        }
        let plain_len = builder.size() - HEADER_LEN;
        let built = builder.finish();
        let batch = Batch::validate(built.bytes().clone(), plain_len).unwrap();
        assert_eq!(batch.bytes(), built.bytes());
        assert_eq!(batch.has_keyless_record(), sent.iter().any(|record| record.1.is_none()));
        let header = batch.header();
        assert_eq!((header.producer_id(), header.producer_epoch()), (7, 8));
        assert_eq!((header.base_sequence(), header.codec()), (9, Ok(codec)));
        assert_eq!(header.next_offset().get(), sent.len() as i64);

        let records = Records::new(batch.bytes(), LIMIT).unwrap();
        let read: Vec<_> = records.iter().map(Result::unwrap).collect();
        assert_eq!(read.iter().map(|record| record.raw().len()).sum::<usize>(), plain_len);
        for (record, (timestamp, key, value, headers)) in read.iter().zip(&sent) {
            assert_eq!(record.timestamp(), *timestamp);
            assert_eq!((record.key(), record.value()), (key.as_deref(), value.as_deref()));
            assert_eq!(record.headers().collect::<Vec<_>>(), named(headers));
        }
    }

    #[test]
    fn mutated_batch_is_refused_or_wholly_readable(
        codec in select(&Codec::ALL[..]),
        changes in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = two_records(codec);
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(batch) = resealed(bytes) {
            let records = Records::new(batch.bytes(), LIMIT).unwrap();
            assert_eq!(records.iter().flatten().count(), batch.header().record_count() as usize);
        }
    }
}
