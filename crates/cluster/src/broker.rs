//! The connection, and the streams and buckets on it.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::stream::{self, Stream};
use async_nats::jetstream::{self, Context, kv};
use async_nats::{ConnectErrorKind, ConnectOptions, Event};
use futures_util::TryStreamExt;
use tokio::sync::watch;

use crate::{Error, NatsSettings, Result, RetryResult};

pub const FLOWS_SUBJECT_PREFIX: &str = "flowwarden.flows.";
pub const UPDATES_SUBJECT_PREFIX: &str = "flowwarden.digests.";
/// The key of every site's allow rules in the bucket of state.
pub const RULES_KEY: &str = "rules";
/// The delay before a failed operation is retried.
pub const RETRY_DELAY: Duration = Duration::from_millis(500);
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub struct Broker {
    pub context: Context,
    /// Changes whenever the connection is made or lost.
    pub connections: watch::Receiver<()>,
    pub url: String,
    settings: NatsSettings,
}

/// The streams and buckets that workers and the console use.
#[derive(Clone)]
pub struct Streams {
    pub flows: Stream,
    pub updates: Stream,
    pub leases: kv::Store,
    /// Allow rules and baselines.
    pub state: kv::Store,
}

impl Broker {
    /// Connects. With `wait_if_unreachable`, an unreachable broker is retried; a refusal is always an error.
    pub async fn connect(settings: &NatsSettings, inbox: &str, wait_if_unreachable: bool) -> Result<Self> {
        let url =
            settings.url.clone().ok_or_else(|| Error::Setting("no broker is named; set `url` under [nats]".into()))?;
        if url.contains('@') {
            return Err(Error::Setting("give the broker's `user` and `password` under [nats], not in its URL".into()));
        }
        let (connection_sender, connections) = watch::channel(());
        let servers: Vec<_> = url.split(',').map(str::trim).collect();
        let options = || {
            Ok::<_, Error>(
                build_connect_options(settings, connection_sender.clone())?
                    .custom_inbox_prefix(format!("_INBOX.{inbox}")),
            )
        };
        let client = match options()?.connect(&servers[..]).await {
            Err(error) if wait_if_unreachable && is_unreachable(&error) => {
                tracing::warn!("the broker at {url} is unreachable ({error}); waiting for it");
                options()?.retry_on_initial_connect().connect(&servers[..]).await
            }
            connected => connected,
        };
        let client = client.map_err(|error| Error::Broker { url: url.clone(), message: error.to_string() })?;
        Ok(Self { context: jetstream::new(client), connections, url, settings: settings.clone() })
    }

    /// Waits until the client is connected. Messages sent before that would accumulate in the client.
    pub async fn wait_until_connected(&self) {
        while self.context.client().connection_state() != State::Connected {
            tokio::time::sleep(RETRY_DELAY / 5).await;
        }
    }

    pub fn wrap_error(&self, message: impl ToString) -> Error {
        Error::Broker { url: self.url.clone(), message: message.to_string() }
    }

    /// The stream of flows, created if it does not exist.
    pub async fn open_flows_stream(&self) -> RetryResult<Stream> {
        self.open_stream("FLOWWARDEN_FLOWS", FLOWS_SUBJECT_PREFIX, DAY, i64::from(self.settings.stream_mib.get()) << 20)
            .await
    }

    /// All streams and buckets. Those that exist are left as they are, so that an operator can resize or replicate them.
    pub async fn open_streams(&self) -> RetryResult<Streams> {
        let size = i64::from(self.settings.stream_mib.get()) << 18;
        Ok(Streams {
            flows: self.open_flows_stream().await?,
            updates: self.open_stream("FLOWWARDEN_DIGESTS", UPDATES_SUBJECT_PREFIX, 7 * DAY, size).await?,
            leases: self
                .open_bucket("flowwarden_leases", Duration::from_secs(self.settings.lease_seconds.get().max(3).into()))
                .await?,
            state: self.open_bucket("flowwarden_state", Duration::ZERO).await?,
        })
    }

    async fn open_stream(&self, name: &str, prefix: &str, max_age: Duration, max_bytes: i64) -> RetryResult<Stream> {
        let subjects = vec![format!("{prefix}*")];
        let config = stream::Config { name: name.into(), subjects, max_age, max_bytes, ..Default::default() };
        Ok(self.context.get_or_create_stream(config).await?)
    }

    /// The client's own bucket creation first requests account statistics that a 2.9 server does not provide.
    async fn open_bucket(&self, name: &str, max_age: Duration) -> RetryResult<kv::Store> {
        let config = stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_messages_per_subject: 1,
            allow_rollup: true,
            max_age,
            ..Default::default()
        };
        self.context.get_or_create_stream(config).await?;
        Ok(self.context.get_key_value(name).await?)
    }
}

/// A failed TLS handshake is an I/O error too, of invalid data.
fn is_unreachable(error: &async_nats::ConnectError) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    matches!(error.kind(), ConnectErrorKind::Dns | ConnectErrorKind::TimedOut | ConnectErrorKind::Io)
        && cause.is_none_or(|cause| cause.kind() != std::io::ErrorKind::InvalidData)
}

fn build_connect_options(settings: &NatsSettings, connection_sender: watch::Sender<()>) -> Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .name("flowwarden")
        .ping_interval(Duration::from_secs(10))
        .require_tls(settings.ca_file.is_some() || settings.cert_file.is_some())
        .event_callback(move |event| {
            match event {
                Event::Connected => _ = connection_sender.send(()),
                Event::Disconnected => tracing::warn!("lost the broker; trying again"),
                Event::ServerError(error) => tracing::warn!("the broker says: {error}"),
                _ => {}
            }
            async {}
        });
    let unpaired = |keys: &str| Err(Error::Setting(format!("{keys} under [nats] go together")));
    match (&settings.user, &settings.password) {
        (Some(user), Some(password)) => options = options.user_and_password(user.clone(), password.reveal()?),
        (None, None) => {}
        _ => return unpaired("`user` and `password`"),
    }
    match (&settings.cert_file, &settings.key_file) {
        (Some(cert), Some(key)) => options = options.add_client_certificate(cert.clone(), key.clone()),
        (None, None) => {}
        _ => return unpaired("`cert_file` and `key_file`"),
    }
    for path in [&settings.ca_file, &settings.cert_file, &settings.key_file].into_iter().flatten() {
        std::fs::File::open(path)
            .map_err(|error| Error::Setting(format!("cannot read {}: {error}", path.display())))?;
    }
    Ok(settings.ca_file.iter().cloned().fold(options, ConnectOptions::add_root_certificates))
}

impl NatsSettings {
    /// Opens every file and secret that the settings name, and connects to nothing.
    pub fn check(&self) -> Result<()> {
        build_connect_options(self, watch::channel(()).0).map(drop)
    }
}

/// The part after `prefix` of each of a stream's subjects that has a message.
pub async fn list_subject_suffixes(stream: &Stream, prefix: &str) -> RetryResult<Vec<String>> {
    let subjects: Vec<_> = stream.info_with_subjects(format!("{prefix}>")).await?.try_collect().await?;
    Ok(subjects.into_iter().filter_map(|(subject, _)| Some(subject.strip_prefix(prefix)?.into())).collect())
}

/// Distinguishes a stream from a recreated one of the same name, whose sequence numbers restart.
pub fn get_creation_time(stream: &Stream) -> i64 {
    stream.cached_info().created.unix_timestamp()
}
