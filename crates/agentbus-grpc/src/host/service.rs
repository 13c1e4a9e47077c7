//! The calls of the service `agents.AgentRpc`.

use std::future::ready;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::stream::{self, Stream};
use hyper::body::Incoming;
use hyper::{Request, Response};
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::roster::{Client, Roster};
use crate::inbound::Inbound;
use crate::peer::Attached;
use crate::proto::{self, AddSubscription, Frame, RegisterAgent, RemoveSubscription};

/// For the request of any call but a channel.
const MAX_BYTES: usize = 64 << 10;

pub(super) async fn call(
    roster: &Arc<Roster>,
    client: &Client,
    request: Request<Incoming>,
) -> Response<Body> {
    match request.uri().path() {
        proto::OPEN_CHANNEL => {
            let open = service_fn(async |request: tonic::Request<_>| {
                open_channel(roster, client, request.into_inner()).await.map(tonic::Response::new)
            });
            let limit = roster.node.limits.incoming();
            let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(limit);
            grpc.streaming(open, request).await
        }
        proto::REGISTER_AGENT => {
            unary(request, |it: RegisterAgent| roster.register(client, it.agent_type)).await
        }
        proto::ADD_SUBSCRIPTION => {
            let add = |it: AddSubscription| {
                ready(roster.subscribe(client, it.subscription.unwrap_or_default()))
            };
            unary(request, add).await
        }
        proto::REMOVE_SUBSCRIPTION => {
            unary(request, |it: RemoveSubscription| ready(roster.unsubscribe(client, &it.id))).await
        }
        proto::GET_SUBSCRIPTIONS => unary(request, |()| ready(Ok(roster.subscriptions()))).await,
        other => Status::unimplemented(format!("agentbus does not serve {other:.80}")).into_http(),
    }
}

async fn unary<In, Out, F>(request: Request<Incoming>, answer: impl Fn(In) -> F) -> Response<Body>
where
    F: Future<Output = Result<Out, Status>>,
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
{
    let answer = service_fn(move |request: tonic::Request<In>| {
        answer(request.into_inner()).map_ok(tonic::Response::new)
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_BYTES);
    grpc.unary(answer, request).await
}

async fn open_channel(
    roster: &Arc<Roster>,
    client: &Client,
    frames: Streaming<Frame>,
) -> Result<impl Stream<Item = Result<Frame, Status>> + use<>, Status> {
    let peer = roster.open_channel(client).await?;
    let outgoing = stream::try_unfold(Attached(peer.clone()), async |peer| {
        let frame = peer.next().await.map_err(|reason| Status::aborted(reason.to_string()))?;
        Ok(frame.map(|frame| (frame, peer)))
    });
    let (tasks, roster, client_id) = (&roster.node.tasks, roster.clone(), client.id.clone());
    tasks.spawn(async move {
        let mut inbound = Inbound::new(peer.clone());
        roster.node.closing.run_until_cancelled(inbound.read(frames, &*roster)).await;
        roster.remove(&client_id);
        peer.leave();
        inbound.drain().await;
        peer.finish();
    });
    Ok(outgoing)
}
