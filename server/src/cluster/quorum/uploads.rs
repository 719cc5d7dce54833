//! Sends a large request in pieces, and puts such requests together again.
//!
//! Snapshots, log entries and calls to the controller grow with the metadata, and a node takes no
//! frame above a share of its memory budget. So a large request is uploaded first, and then named
//! by a small one. The receiver numbers the uploads. A broken one is dropped, and sent again whole.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::network::Request;
use super::{Machine, Quorum};
use crate::cluster::peers::{Message, Unreachable};

/// Half of the frame that a node with the smallest memory budget takes from another.
const PIECE_BYTES: usize = 128 << 10;
/// What a node holds of unfinished uploads. Further pieces are refused.
const HELD_BYTES_MAX: usize = 1 << 30;
const UPLOADS_MAX: usize = 256;
/// An upload that is not continued or named for this long is dropped.
const IDLE_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct UploadId(u64);

/// Uploads the head of `request` if it is large. `call` takes a piece to the quorum service.
///
/// Without an id, the request is to be sent as it is. That is also so if the first piece is refused,
/// as a node of the first release does. The feature level cannot decide this: a node that needs a
/// snapshot has yet to register its new level.
pub(crate) async fn upload<F: Future<Output = Result<Message, Unreachable>>>(
    request: &Message,
    call: impl Fn(Message) -> F,
) -> Result<Option<UploadId>, Unreachable> {
    if request.head.len() <= PIECE_BYTES {
        return Ok(None);
    }
    let mut id = None;
    for piece in request.head.chunks(PIECE_BYTES) {
        let piece = vec![request.head.slice_ref(piece)];
        let answer = call(Message::encode(&Request::Piece(id)).with_records(piece)).await?;
        match answer.decode::<Result<UploadId, String>>()? {
            Ok(given) => id = Some(given),
            Err(_) if id.is_none() => break,
            Err(refusal) => return Err(Unreachable::NotSent(refusal)),
        }
    }
    Ok(id)
}

impl<M: Machine> Quorum<M> {
    /// The request that was uploaded to this node under `id`.
    pub(crate) fn take_upload(&self, id: UploadId) -> Result<Message, Unreachable> {
        self.0.uploads.borrow_mut().take(id).map_err(Unreachable::Garbled)
    }
}

pub(super) struct Uploads {
    last_id: u64,
    /// The bytes so far, and when the last of them came.
    open: BTreeMap<UploadId, (Vec<u8>, Instant)>,
}

impl Uploads {
    /// `seed` differs at each start, so that no upload to an earlier run is continued.
    pub(super) fn new(seed: u64) -> Self {
        Self { last_id: seed, open: BTreeMap::new() }
    }

    /// Appends to an upload, or begins one.
    pub(super) fn add(
        &mut self,
        id: Option<UploadId>,
        piece: &[Bytes],
    ) -> Result<UploadId, String> {
        let (id, mut bytes) = match id {
            Some(id) => (id, self.remove(id)?),
            None => {
                self.last_id = self.last_id.wrapping_add(1);
                (UploadId(self.last_id), Vec::new())
            }
        };
        piece.iter().for_each(|part| bytes.extend_from_slice(part));
        let held: usize = self.open.values().map(|(bytes, _)| bytes.len()).sum();
        if self.open.len() >= UPLOADS_MAX || held + bytes.len() > HELD_BYTES_MAX {
            return Err(format!(
                "the node takes at most {UPLOADS_MAX} large requests at once, of {HELD_BYTES_MAX} \
                 bytes in all"
            ));
        }
        self.open.insert(id, (bytes, Instant::now()));
        Ok(id)
    }

    pub(super) fn take(&mut self, id: UploadId) -> Result<Message, String> {
        Ok(Message { head: self.remove(id)?.into(), records: Vec::new() })
    }

    pub(super) fn drop_idle(&mut self) {
        self.open.retain(|_, (_, continued)| continued.elapsed() < IDLE_MAX);
    }

    fn remove(&mut self, id: UploadId) -> Result<Vec<u8>, String> {
        let (bytes, _) = self.open.remove(&id).ok_or("the request's earlier pieces are gone")?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::future::ready;

    use super::*;

    fn large() -> Message {
        Message::encode(&Vec::from_iter(0..PIECE_BYTES))
    }

    #[tokio::test]
    async fn large_request_arrives_whole_and_once() {
        let uploads = RefCell::new(Uploads::new(u64::MAX));
        let receive = |message: Message| {
            let Ok(Request::Piece(id)) = message.decode() else { panic!("not a piece") };
            assert!(message.records[0].len() <= PIECE_BYTES);
            ready(Ok(Message::encode(&uploads.borrow_mut().add(id, &message.records))))
        };
        let id = upload(&large(), receive).await.unwrap().unwrap();
        assert!(uploads.borrow_mut().take(id).unwrap().head == large().head);
        assert!(uploads.borrow_mut().take(id).is_err());
    }

    #[tokio::test]
    async fn node_that_knows_no_pieces_gets_the_request_whole() {
        let refuse = |_| ready(Ok(Message::encode(&Err::<(), _>("unknown request"))));
        assert_eq!(upload(&large(), refuse).await.unwrap(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn abandoned_uploads_are_limited_and_then_dropped() {
        let mut uploads = Uploads::new(0);
        let ids = Vec::from_iter((0..UPLOADS_MAX).map(|_| uploads.add(None, &[]).unwrap()));
        assert!(uploads.add(None, &[]).is_err());
        tokio::time::sleep(IDLE_MAX).await;
        uploads.drop_idle();
        assert!(uploads.add(Some(ids[0]), &[]).is_err() && uploads.add(None, &[]).is_ok());
    }
}
