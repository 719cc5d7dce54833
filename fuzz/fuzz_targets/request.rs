//! Whatever the bounds check lets through, the decoder must survive.

#![no_main]

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let _ = flushline_wire::request::decode_any(bytes::Bytes::copy_from_slice(frame));
});
