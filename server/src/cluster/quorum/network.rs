//! Calls other members of the quorum, for openraft and for `discovery`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use super::identity::Identity;
use super::json::Json;
use super::log::Log;
use super::messages::{self, Call, Request};
use super::raft::{Membership, Snapshot, Types, Vote};
use super::stored::Address;
use super::uploads::upload;
use crate::cluster::peers::{Link, Message, Service, Transport};
use crate::config::ListenerRole;

/// The timeout of a call, which grows by as much again for each MiB of the request.
const CALL_TIME: Duration = Duration::from_secs(1);

pub(super) async fn call_peer<T: DeserializeOwned>(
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

/// The addresses of the members.
pub(super) struct AddressBook {
    pub(super) transport: Rc<dyn Transport>,
    /// `controller.quorum.voters`.
    pub(super) listed: BTreeMap<i32, String>,
    pub(super) members: RefCell<BTreeMap<Identity, Address>>,
}

impl AddressBook {
    pub(super) fn learn(&self, membership: &Membership) {
        self.members.replace(membership.nodes().map(|(id, at)| (*id, at.clone())).collect());
    }

    /// `controller.quorum.voters` overrides the membership's address: voters that have all moved
    /// could not reach each other to commit their new addresses.
    pub(super) fn find(&self, member: Identity) -> Address {
        match self.listed.get(&member.node) {
            Some(address) => Some((ListenerRole::Controller, address.clone())),
            None => self.members.borrow().get(&member)?.clone(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Network {
    pub(super) addresses: Rc<AddressBook>,
    pub(super) log: Log,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, to: Identity, address: &Address) -> Peer {
        self.addresses.members.borrow_mut().insert(to, address.clone());
        Peer { network: self.clone(), to, link: None, sends_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, to: Identity, address: &Address) -> Peer {
        Peer { sends_heartbeats: true, ..self.new_client(to, address).await }
    }
}

/// One connection to a member, which is replaced when the member's address changes.
pub(super) struct Peer {
    network: Network,
    to: Identity,
    link: Option<((ListenerRole, String), Rc<dyn Link>)>,
    sends_heartbeats: bool,
}

impl Peer {
    async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T, Unreachable<Types>> {
        let Network { addresses, log } = &self.network;
        let (Some(address), Some(cluster)) = (addresses.find(self.to), log.cluster()) else {
            return Err(Unreachable::from_string(format!("{} has no address", self.to)));
        };
        self.link.take_if(|(linked, _)| *linked != address);
        let (_, link) = self.link.get_or_insert_with(|| {
            let link = addresses.transport.link(address.0, &address.1);
            (address, link)
        });
        let request = Request::Call { to: self.to, cluster, call: Box::new(call) };
        call_peer(&**link, &request).await.map_err(Unreachable::from_string)
    }

    /// openraft leaves it to the network to end a call at its deadline. Until then, a lost heartbeat
    /// would hold up the next ones.
    async fn call_by_deadline<T: DeserializeOwned>(
        &mut self,
        call: Call,
        option: &RPCOption,
    ) -> Result<T, Unreachable<Types>> {
        match tokio::time::timeout(option.hard_ttl(), self.call(call)).await {
            Ok(response) => response,
            Err(elapsed) => Err(Unreachable::from_string(elapsed.to_string())),
        }
    }
}

type RpcResult<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Json;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        let (prev, last) = (request.prev_log_id, request.last_log_id());
        let call = Call::Append(request.into());
        let response: messages::AppendResponse = if self.sends_heartbeats {
            self.call_by_deadline(call, &option).await?
        } else {
            self.call(call).await?
        };
        match response.into_raft(prev, last) {
            Some(result) => Ok(result),
            None => {
                Err(Unreachable::<Types>::from_string("the response does not fit the request")
                    .into())
            }
        }
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        let call = Call::PreVote(request.into());
        Ok(self.call_by_deadline::<messages::VoteResponse>(call, &option).await?.into())
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        let call = Call::Vote(request.into());
        Ok(self.call_by_deadline::<messages::VoteResponse>(call, &option).await?.into())
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            // Ping first: openraft keeps retrying a dead node, and a snapshot is costly to encode.
            self.call::<()>(Call::Ping).await?;
            self.call::<messages::InstallResponse>(Call::Install(vote.into(), snapshot.into()))
                .await
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            answer = send => Ok(answer?.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let response: messages::TransferResponse =
            self.call_by_deadline(Call::Transfer(request.into()), &option).await?;
        Ok(response.map_err(Into::into))
    }
}
