//! The quorum's messages, and the calls that openraft makes with them.
//!
//! A call names its addressee and its cluster, so no node answers for another at the same address.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Identity;
use super::identity::Cluster;
use super::log::Log;
use super::machine::Image;
use super::types::{Address, Json, Membership, Snapshot, Types, Vote};
use super::uploads::{UploadId, upload};
use crate::cluster::peers::{Link, Message, Service, Transport};
use crate::config::ListenerRole;

/// A call may take this long, and as long again for each MiB.
const CALL_TIME: Duration = Duration::from_secs(1);

/// Each is answered by a `Result` whose error is a `String`.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// For whoever is at the address. Answered by a [`Greeting`].
    Hello,
    Call {
        to: Identity,
        cluster: Cluster,
        call: Box<Call>,
    },
    /// Begins or continues an upload, with the message's records. Answered by its id.
    Piece(Option<UploadId>),
    /// Stands for the request that was uploaded.
    Uploaded(UploadId),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Install(Vote, Image),
    Transfer(TransferLeaderRequest<Types>),
    Join(Identity, Address),
    Ping,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub(super) identity: Identity,
    /// Missing if the node is fresh.
    pub(super) cluster: Option<Cluster>,
    /// The ids in its `controller.quorum.voters`.
    pub(super) listed: Vec<i32>,
    pub(super) term: u64,
    pub(super) leader: Option<(Identity, Address)>,
}

pub(super) async fn ask<T: DeserializeOwned>(
    link: &dyn Link,
    request: &Request,
) -> Result<T, String> {
    let request = Message::encode(request);
    let timeout = CALL_TIME * (1 + (request.head.len() >> 20) as u32);
    let answer = async {
        let id = upload(&request, |piece| link.call(Service::Quorum, piece, timeout)).await?;
        let request = id.map_or(request, |id| Message::encode(&Request::Uploaded(id)));
        link.call(Service::Quorum, request, timeout).await?.decode()
    };
    answer.await.map_err(|error| error.to_string())?
}

/// Where the nodes are.
pub(super) struct Directory {
    pub(super) transport: Rc<dyn Transport>,
    /// `controller.quorum.voters`.
    pub(super) listed: BTreeMap<i32, String>,
    pub(super) members: RefCell<BTreeMap<Identity, Address>>,
}

impl Directory {
    pub(super) fn learn(&self, membership: &Membership) {
        self.members.replace(membership.nodes().map(|(id, at)| (*id, at.clone())).collect());
    }

    /// The settings win, since voters that have all moved could not agree on their new addresses.
    pub(super) fn find(&self, member: Identity) -> Address {
        match self.listed.get(&member.node) {
            Some(address) => Some((ListenerRole::Controller, address.clone())),
            None => self.members.borrow().get(&member)?.clone(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Network {
    pub(super) directory: Rc<Directory>,
    pub(super) log: Log,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, to: Identity, address: &Address) -> Peer {
        self.directory.members.borrow_mut().insert(to, address.clone());
        Peer { network: self.clone(), to, link: None }
    }
}

/// One line of calls to a member, which follows it when it moves.
pub(super) struct Peer {
    network: Network,
    to: Identity,
    link: Option<((ListenerRole, String), Rc<dyn Link>)>,
}

impl Peer {
    async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T, Unreachable<Types>> {
        let Network { directory, log } = &self.network;
        let (Some(address), Some(cluster)) = (directory.find(self.to), log.cluster()) else {
            return Err(Unreachable::from_string(format!("{} has no address", self.to)));
        };
        self.link.take_if(|(linked, _)| *linked != address);
        let (_, link) = self.link.get_or_insert_with(|| {
            let link = directory.transport.link(address.0, &address.1);
            (address, link)
        });
        let request = Request::Call { to: self.to, cluster, call: Box::new(call) };
        ask(&**link, &request).await.map_err(Unreachable::from_string)
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Json;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<Types>> {
        Ok(self.call(Call::Append(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Call::PreVote(request)).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Call::Vote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            // openraft keeps trying a node that is gone, and a snapshot is costly to encode.
            self.call::<()>(Call::Ping).await?;
            self.call(Call::Install(vote, Image::new(meta, snapshot))).await
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            answer = send => Ok(answer?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Ok(self.call(Call::Transfer(request)).await?)
    }
}
