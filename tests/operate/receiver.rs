//! A webhook's receiver on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

/// Reads a request and responds with `status`. Returns its headers in lower case and its body; `None` if it is cut off.
pub fn answer_request(stream: TcpStream, status: &str) -> Option<(String, String)> {
    let mut stream = BufReader::new(stream);
    let lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let headers = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let mut body = vec![0; headers.lines().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?];
    stream.read_exact(&mut body).ok()?;
    _ = write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    Some((headers, String::from_utf8(body).unwrap()))
}

/// Accepts every JSON notification.
pub struct WebhookReceiver {
    addr: SocketAddr,
    notifications: Arc<Mutex<Vec<Value>>>,
}

impl WebhookReceiver {
    pub fn start() -> Self {
        let (listener, notifications) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let receiver = Self { addr: listener.local_addr().unwrap(), notifications: notifications.clone() };
        std::thread::spawn(move || {
            for (_, body) in listener.incoming().filter_map(|stream| answer_request(stream.ok()?, "200 OK")) {
                notifications.lock().unwrap().push(serde_json::from_str(&body).unwrap());
            }
        });
        receiver
    }

    pub fn format_settings(&self) -> String {
        format!("[[output]]\ntype = 'webhook'\nurl = 'http://{}/hook'\n", self.addr)
    }

    /// The source address of each incident so far.
    pub fn list_sources(&self) -> Vec<String> {
        let notifications = self.notifications.lock().unwrap();
        notifications.iter().filter_map(|body| Some(body["src"]["addr"].as_str()?.to_owned())).collect()
    }
}
