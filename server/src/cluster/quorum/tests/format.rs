//! The quorum's encodings: JSON in its files, postcard in its messages.

use crate::cluster::pinned::check;
use crate::cluster::quorum::messages::{
    AppendResponse, HelloResponse, InstallResponse, Request, TransferResponse, UploadId,
    VoteResponse,
};
use crate::cluster::quorum::stored::{LogFile, Membership, SnapshotFile, Vote};

const SAMPLES: &str = include_str!("format.txt");

type Reply<T> = Result<T, String>;

#[test]
fn files_keep_their_encodings() {
    check::<LogFile>(SAMPLES, "LogFile");
    check::<SnapshotFile>(SAMPLES, "SnapshotFile");
}

#[test]
fn requests_and_replies_keep_their_encodings() {
    check::<Request>(SAMPLES, "Request");
    check::<Reply<HelloResponse>>(SAMPLES, "HelloReply");
    check::<Reply<UploadId>>(SAMPLES, "PieceReply");
    check::<Reply<AppendResponse>>(SAMPLES, "AppendReply");
    check::<Reply<VoteResponse>>(SAMPLES, "VoteReply");
    check::<Reply<InstallResponse>>(SAMPLES, "InstallReply");
    check::<Reply<TransferResponse>>(SAMPLES, "TransferReply");
    check::<Reply<()>>(SAMPLES, "EmptyReply");
}

#[test]
fn values_that_openraft_cannot_represent_do_not_decode() {
    let unknown_voter = r#"{"configs":[["1/00000000-0000-0000-0000-000000000001"]],"nodes":{}}"#;
    for json in [unknown_voter, r#"{"configs":[[]],"nodes":{}}"#] {
        assert!(serde_json::from_str::<Membership>(json).is_err(), "{json}");
    }
    let for_nobody = r#"{"leader_id":{"term":1,"voted_for":null},"committed":false}"#;
    assert!(serde_json::from_str::<Vote>(for_nobody).is_err());
}
