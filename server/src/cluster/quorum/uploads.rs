//! Sends a large request in pieces, and reassembles such requests.
//!
//! Snapshots, log entries and calls to the controller grow with the metadata, but a node accepts no
//! frame above a share of its memory budget. So a large request is uploaded first, and a small
//! request then refers to it by the id that the receiver gave it. An interrupted upload is dropped,
//! and the sender starts again.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::messages::{Request, UploadId};
use crate::cluster::peers::{Message, Unreachable};

/// Half of the largest frame that a node with the smallest memory budget accepts from a peer.
const PIECE_BYTES: usize = 128 << 10;
/// The limit on all unfinished uploads together. Further pieces are refused.
const HELD_BYTES_MAX: usize = 1 << 30;
const UPLOADS_MAX: usize = 256;
/// An upload that is not continued or named for this long is dropped.
const IDLE_MAX: Duration = Duration::from_secs(10);

/// Uploads the head of `request` if it is large. `call` sends one piece to the quorum service.
///
/// Returns `None` if the caller is to send the request whole: it is small, or the receiver has
/// refused the first piece, as a node of feature level 1 does. The cluster's feature level cannot
/// decide this, because a node that needs a snapshot has not yet registered its new level.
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
            Err(error) => return Err(Unreachable::NotSent(error)),
        }
    }
    Ok(id)
}

pub(super) struct Uploads {
    last_id: u64,
    /// The bytes so far, and when the last of them came.
    open: BTreeMap<UploadId, (Vec<u8>, Instant)>,
}

impl Uploads {
    /// `seed` differs at each start, so that an upload from before a restart is never continued.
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
        for part in piece {
            bytes.extend_from_slice(part);
        }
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
