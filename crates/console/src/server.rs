//! The HTTP server, on its own thread.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

use crate::guard::{self, Guard};
use crate::{ConsoleSettings, Error, api, assets};

/// The console shares its process's file descriptors with the sensor.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_BODY_BYTES: usize = 16 << 10;
const STORE_THREADS: usize = 4;

/// A running console. It stops when it is dropped.
pub struct Server {
    addr: SocketAddr,
    thread: JoinHandle<()>,
    _stop: oneshot::Sender<()>,
}

/// Serves the store in `directory`, which must exist.
pub fn spawn(directory: &Path, settings: &ConsoleSettings) -> Result<Server, Error> {
    let guard = Arc::new(Guard::new(settings)?);
    let app = Router::new()
        .nest("/api", api::build_routes(directory)?)
        .fallback(assets::serve_asset)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(axum::middleware::from_fn_with_state(guard, guard::guard_request));
    let start = || {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(STORE_THREADS).build()?;
        let listener = std::net::TcpListener::bind(settings.listen)?;
        listener.set_nonblocking(true)?;
        let addr = listener.local_addr()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (_stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("console".into()).spawn(move || {
            runtime.spawn(accept_connections(listener, app));
            _ = runtime.block_on(stopped);
        })?;
        Ok(Server { addr, thread, _stop })
    };
    start().map_err(|source| Error::Listen { addr: settings.listen, source })
}

impl Server {
    /// The URL for a browser on this machine.
    pub fn url(&self) -> String {
        let ip = Some(self.addr.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into());
        format!("http://{}", SocketAddr::new(ip, self.addr.port()))
    }

    /// Serves until the process ends.
    pub fn wait(self) {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

async fn accept_connections(listener: TcpListener, app: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(Duration::from_secs(15))
            .max_header_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(app.clone()));
        tokio::spawn(async move {
            // A client that disconnects or sends invalid HTTP affects only its own connection.
            _ = connection.await;
            drop(permit);
        });
    }
}
