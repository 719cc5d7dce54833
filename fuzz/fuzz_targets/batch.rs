#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| flushline_engine::fuzzing::batch(input));
