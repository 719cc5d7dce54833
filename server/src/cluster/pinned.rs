//! Checks types against samples of their encodings, which other releases read and write.
//!
//! A sample is a line `KIND JSON`. For a type that travels between nodes, the next line is `=` and
//! the postcard encoding in hexadecimal. Add samples for new variants and fields. Never change the
//! hexadecimal, or the JSON of a type that is stored.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Each sample of `kind` must decode as a `T`, and encode to the same bytes again.
pub(super) fn check<T: Serialize + DeserializeOwned>(samples: &str, kind: &str) {
    let (mut lines, mut count) = (samples.lines().peekable(), 0);
    while let Some(line) = lines.next() {
        let Some((_, json)) = line.split_once(' ').filter(|(name, _)| *name == kind) else {
            continue;
        };
        let value: T = serde_json::from_str(json).unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_eq!(serde_json::to_string(&value).unwrap(), json);
        if let Some(expected) = lines.next_if(|next| next.starts_with("= ")) {
            let bytes = postcard::to_stdvec(&value).unwrap();
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(hex, expected[2..], "{line}");
            let decoded: T = postcard::from_bytes(&bytes).unwrap();
            assert_eq!(serde_json::to_string(&decoded).unwrap(), json);
        }
        count += 1;
    }
    assert!(count > 0, "there is no sample of {kind}");
}
