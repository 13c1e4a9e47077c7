//! Makes a namespace's streams, or checks those that it has.

use std::time::Duration;

use agentbus::BoxError;
use agentbus_cluster::engine::RETRY_TIMEOUT;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::stream::{
    Config, DiscardPolicy, PersistenceMode, RetentionPolicy, StorageType,
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::jet::Jet;
use crate::names::Stream;
use crate::settings::Settings;

const MAX_REPLICAS: usize = 3;
/// For how long servers that are still finding each other are waited for.
const FORMING: Duration = Duration::from_secs(10);
/// How servers say that they cannot give so many replicas.
const TOO_MANY: [ErrorCode; 4] = [
    ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED,
    ErrorCode::CLUSTER_NO_PEERS,
    ErrorCode::NO_LIMITS,
    ErrorCode::INSUFFICIENT_RESOURCES,
];

#[derive(Deserialize)]
struct Info {
    config: Config,
}

/// Gives the fewest replicas that any has.
pub(super) async fn prepare(jet: &Jet, settings: &Settings) -> Result<usize, BoxError> {
    let (mut replicas, mut fewest) = (settings.replicas.unwrap_or(MAX_REPLICAS), usize::MAX);
    for stream in Stream::ALL {
        let config = loop {
            let answer = jet
                .api
                .call(format!("STREAM.INFO.{}", jet.name(stream)), &serde_json::Map::new())
                .await?;
            if !answer.is_any(&[ErrorCode::STREAM_NOT_FOUND]) {
                break answer.parse::<Info>()?.config;
            }
            if !settings.create_if_missing {
                return Err(format!(
                    "the namespace `{}` has no stream `{}`",
                    settings.namespace,
                    jet.name(stream)
                )
                .into());
            }
            let created = create(jet, settings, stream, replicas).await;
            replicas = created.map_err(|cause| {
                format!("cannot create the stream `{}`: {cause}", jet.name(stream))
            })?;
        };
        if let Some(fault) = fault(jet, stream, &config) {
            return Err(format!("the stream `{}` must not {fault}", config.name).into());
        }
        fewest = fewest.min(config.num_replicas);
    }
    Ok(fewest)
}

/// Gives the replicas that it has got.
async fn create(
    jet: &Jet,
    settings: &Settings,
    stream: Stream,
    mut replicas: usize,
) -> Result<usize, BoxError> {
    let deadline = Instant::now() + FORMING;
    loop {
        let config = Config {
            name: jet.name(stream),
            subjects: vec![jet.subject(stream, ">")],
            num_replicas: replicas,
            max_messages_per_subject: if stream.is_keyed() { 1 } else { -1 },
            max_bytes: settings.max_stream_bytes.map_or(-1, u64::cast_signed),
            discard: if settings.max_stream_bytes.is_some() {
                DiscardPolicy::New
            } else {
                DiscardPolicy::Old
            },
            duplicate_window: 3 * RETRY_TIMEOUT,
            ..Config::default()
        };
        let answer = jet.api.call(format!("STREAM.CREATE.{}", config.name), &config).await?;
        // Only a server that stands alone is sure to say the same in a moment.
        let is_alone = answer.is_any(&[ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED]);
        let may_be_forming = answer.is_any(&[ErrorCode::CLUSTER_NO_PEERS])
            || (answer.is_any(&TOO_MANY) && replicas > 1 && !is_alone);
        if may_be_forming && Instant::now() < deadline {
            sleep(FORMING / 100).await;
        } else if answer.is_any(&TOO_MANY) && replicas > 1 && settings.replicas.is_none() {
            replicas -= 1;
        } else if answer.is_any(&[ErrorCode::STREAM_MAX_BYTES_REQUIRED]) {
            return Err("the account demands a limit, which `Nats::max_stream_bytes` sets".into());
        } else if answer.is_any(&[ErrorCode::STREAM_NAME_EXIST]) {
            return Ok(replicas);
        } else {
            return Ok(answer.check().map(|_| replicas)?);
        }
    }
}

/// What about it would lose data, or keep it from working.
fn fault(jet: &Jet, stream: Stream, config: &Config) -> Option<&'static str> {
    let has_limit = config.max_bytes > 0 || config.max_messages > 0;
    let is_small =
        usize::try_from(config.max_message_size).is_ok_and(|it| (1..jet.max_bytes()).contains(&it));
    let faults = [
        (!config.max_age.is_zero(), "have a `max_age`, which would delete data"),
        (
            has_limit && config.discard == DiscardPolicy::Old,
            "have `max_bytes` or `max_msgs` without `discard: new`, which would delete data",
        ),
        (
            config.storage != StorageType::File,
            "have its `storage` in memory, which a restart loses",
        ),
        (
            config.persist_mode == Some(PersistenceMode::Async),
            "have `persist_mode: async`, which a crash loses",
        ),
        (
            config.retention != RetentionPolicy::Limits,
            "have another `retention` than `limits`, which would delete data",
        ),
        (
            stream.is_keyed()
                && (config.max_messages_per_subject != 1 || config.discard_new_per_subject),
            "have another `max_msgs_per_subject` than 1, or refuse a subject's second message",
        ),
        (
            !stream.is_keyed() && config.max_messages_per_subject > 0,
            "have a `max_msgs_per_subject`, which would delete data",
        ),
        (
            config.duplicate_window < RETRY_TIMEOUT,
            "have a `duplicate_window` below 20 seconds, which would double mail",
        ),
        (is_small, "have a `max_msg_size` below the server's `max_payload`"),
        (
            config.sealed || config.deny_delete || config.deny_purge || config.no_ack,
            "be `sealed`, or have `deny_delete`, `deny_purge` or `no_ack`",
        ),
        (
            config.subjects != [jet.subject(stream, ">")] || config.sources.is_some(),
            "have other `subjects` than its own, or `sources`",
        ),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}
