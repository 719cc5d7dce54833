//! The quorum's encodings: JSON in its files, postcard in its messages.

use openraft::raft::{
    AppendEntriesResponse, SnapshotResponse, TransferLeaderResponse, VoteResponse,
};

use crate::cluster::pinned::check;
use crate::cluster::quorum::log::Ledger;
use crate::cluster::quorum::machine::Image;
use crate::cluster::quorum::network::{Greeting, Request};
use crate::cluster::quorum::types::Types;
use crate::cluster::quorum::uploads::UploadId;

const SAMPLES: &str = include_str!("format.txt");

type Reply<T> = Result<T, String>;

#[test]
fn files_keep_their_encodings() {
    check::<Ledger>(SAMPLES, "LogFile");
    check::<Image>(SAMPLES, "SnapshotFile");
}

#[test]
fn requests_and_replies_keep_their_encodings() {
    check::<Request>(SAMPLES, "Request");
    check::<Reply<Greeting>>(SAMPLES, "HelloReply");
    check::<Reply<UploadId>>(SAMPLES, "PieceReply");
    check::<Reply<AppendEntriesResponse<Types>>>(SAMPLES, "AppendReply");
    check::<Reply<VoteResponse<Types>>>(SAMPLES, "VoteReply");
    check::<Reply<SnapshotResponse<Types>>>(SAMPLES, "InstallReply");
    check::<Reply<TransferLeaderResponse<Types>>>(SAMPLES, "TransferReply");
    check::<Reply<()>>(SAMPLES, "EmptyReply");
}
