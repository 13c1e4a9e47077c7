//! Reaches a host, and makes the calls of its service.

use agentbus::BoxError;
use futures_util::Stream;
use hyper::Uri;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::http::uri::{Authority, PathAndQuery};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::{Extensions, Request, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::util::BoxService;
use uuid::Uuid;

use crate::proto::{self, Frame};
use crate::settings::{STEP_TIMEOUT, Settings};
use crate::socket::{Socket, tune};
use crate::tasks::Tasks;
use crate::tls;

type Connection =
    BoxService<hyper::Request<Body>, hyper::Response<hyper::body::Incoming>, hyper::Error>;

/// Where the host is, and how to be admitted.
pub(super) struct Dialer {
    pub(super) authority: Authority,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    authorization: Option<AsciiMetadataValue>,
}

/// One connection, under a client id of its own.
pub(super) struct Client {
    sender: SendRequest<Body>,
    origin: Uri,
    metadata: MetadataMap,
}

impl Dialer {
    pub(super) fn new(address: &str, settings: &Settings) -> Result<Self, BoxError> {
        let plain = address.strip_prefix("tls://");
        let authority = plain.unwrap_or(address).parse::<Authority>().ok();
        let authority = (authority.filter(|it| it.port().is_some() && !address.contains('@')))
            .ok_or("its address must be `HOST:PORT` or `tls://HOST:PORT`")?;
        let has_files = settings.root_certificates.is_some() || settings.certificate.is_some();
        let tls = if plain.is_some() || has_files {
            let name = authority.host().trim_matches(['[', ']']).to_owned();
            Some((tls::connector(settings)?, name.try_into()?))
        } else {
            None
        };
        let bearer = settings.token.as_ref().map(|token| format!("Bearer {token}").parse());
        let mut authorization: Option<AsciiMetadataValue> = bearer.transpose()?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self { authority, tls, authorization })
    }

    /// The connection lasts as long as `tasks`.
    pub(super) async fn dial(&self, tasks: &Tasks) -> Result<Client, BoxError> {
        let stream = TcpStream::connect(self.authority.as_str()).await?;
        tune(&stream)?;
        let (scheme, socket): (_, Box<dyn Socket>) = match &self.tls {
            Some((tls, name)) => ("https", Box::new(tls.connect(name.clone(), stream).await?)),
            None => ("http", Box::new(stream)),
        };
        let (sender, connection) = http2::handshake(tasks.clone(), TokioIo::new(socket)).await?;
        tasks.spawn(connection);
        let mut metadata = MetadataMap::new();
        // With the id of an earlier connection, a Python host would clear this one away with that.
        metadata.insert(proto::CLIENT_ID, Uuid::new_v4().to_string().parse()?);
        if let Some(value) = self.authorization.clone() {
            metadata.insert("authorization", value);
        }
        Ok(Client { sender, origin: format!("{scheme}://{}", self.authority).parse()?, metadata })
    }
}

impl Client {
    /// With a Python host, this returns only once that has something to send.
    pub(super) async fn open_channel(
        &self,
        frames: impl Stream<Item = Frame> + Send + 'static,
        max_bytes: usize,
    ) -> Result<Streaming<Frame>, Status> {
        let mut grpc = self.grpc().max_decoding_message_size(max_bytes);
        let path = PathAndQuery::from_static(proto::OPEN_CHANNEL);
        Ok(grpc.streaming(self.request(frames), path, ProstCodec::default()).await?.into_inner())
    }

    /// Makes a call whose response is empty.
    pub(super) async fn call(
        &self,
        path: &'static str,
        message: impl prost::Message + 'static,
    ) -> Result<(), Status> {
        let (mut grpc, path) = (self.grpc(), PathAndQuery::from_static(path));
        let call = grpc.unary(self.request(message), path, ProstCodec::default());
        let late = |_| Status::deadline_exceeded(format!("no answer within {STEP_TIMEOUT:?}"));
        tokio::time::timeout(STEP_TIMEOUT, call)
            .await
            .map_err(late)?
            .map(tonic::Response::into_inner)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.metadata.clone(), Extensions::new(), message)
    }

    fn grpc(&self) -> Grpc<Connection> {
        let mut sender = self.sender.clone();
        let service = tower::service_fn(move |request| sender.send_request(request));
        Grpc::with_origin(BoxService::new(service), self.origin.clone())
    }
}
