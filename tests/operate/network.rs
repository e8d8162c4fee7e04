//! A small network of namespaces: two clients, a masquerading gateway and a server.
//!
//! The hosts send only ordinary traffic. Attacks reach the sensor as rows of a log that it follows.

use crate::live::NO_METRICS;
use crate::processes::*;
use crate::support::*;

pub const OFFENDER: &str = "10.77.1.2";
pub const SERVER: &str = "10.77.2.2";
/// Answers each line of each connection to port 7, on either address family. The idle limit ends the forked
/// process of a connection that a block cut, which would outlive the test.
pub const ECHO: &str = "exec socat -T 60 TCP6-LISTEN:7,fork,reuseaddr,ipv6only=0 PIPE";

pub struct Network {
    pub directory: TestDirectory,
    pub gateway: Namespace,
    pub offender: Namespace,
    pub neighbor: Namespace,
    pub server: Namespace,
    _echo: Process,
}

impl Network {
    pub fn new() -> Self {
        let (directory, [gateway, offender, neighbor, server]) =
            (TestDirectory::new(), [(); 4].map(|()| Namespace::new()));
        gateway
            .run_script("ip link add lan type bridge; sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
        for (host, port, subnet, last) in [(&offender, "a", 1, 2), (&neighbor, "b", 1, 3), (&server, "wan", 2, 2)] {
            gateway.run_script(&format!(
                "ip link add {port}0 type veth peer name eth0 netns {}; ip link set {port}0 up",
                host.0
            ));
            host.run_script(&format!(
                "ip addr add 10.77.{subnet}.{last}/24 dev eth0; ip addr add fd77:{subnet}::{last}/64 dev eth0 nodad; ip link set eth0 up
                 ip route add default via 10.77.{subnet}.1; ip route add default via fd77:{subnet}::1"
            ));
        }
        gateway.run_script(
            "ip link set a0 master lan; ip link set b0 master lan; ip link set lan up
             ip addr add 10.77.1.1/24 dev lan; ip addr add fd77:1::1/64 dev lan nodad
             ip addr add 10.77.2.1/24 dev wan0; ip addr add fd77:2::1/64 dev wan0 nodad
             nft 'add table ip router; add chain ip router out { type nat hook postrouting priority 100; }
                  add rule ip router out oifname wan0 masquerade
                  add chain ip router pass { type filter hook forward priority 0; }; add rule ip router pass ct state established accept'",
        );
        let network = Self {
            _echo: Process::start(&directory, "echo", server.build_shell_command(ECHO)),
            directory,
            gateway,
            offender,
            neighbor,
            server,
        };
        wait_until("the server answered", || {
            can_reach(&network.offender, SERVER) && can_reach(&network.neighbor, "fd77:2::2")
        });
        network
    }

    pub fn start_sensor(&self, namespace: &Namespace, arguments: &str, settings: &str) -> Process {
        self.directory.write("conn.log", HEADER);
        self.directory.write("sensor.toml", format!("{NO_METRICS}{settings}"));
        Process::start_sensor(
            &self.directory,
            namespace.wrap_command(&self.directory.build_command(&format!("{arguments} --config sensor.toml"))),
        )
    }

    /// Logs a scan, and returns what the sensor decided about blocking it.
    pub fn wait_for_decision(&self, rows: &str) -> String {
        let decisions = || {
            self.directory
                .read("sensor.out")
                .lines()
                .filter(|line| line.contains("block"))
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let before = decisions().len();
        append_to_file(&self.directory, "conn.log", rows);
        wait_until("the sensor decided", || decisions().len() > before);
        decisions()[before].split_once(": ").unwrap().1.into()
    }

    pub fn call_api(&self, path: &str, body: Option<serde_json::Value>) -> serde_json::Value {
        let body = body.map_or(String::new(), |body| format!("--json '{body}'"));
        parse_json_lines(
            &self.gateway.run_script(&format!("curl -sS --noproxy '*' {body} http://127.0.0.1:8417/api/{path}")),
        )
        .remove(0)
    }

    pub fn run(&self, namespace: &Namespace, arguments: &str) -> String {
        String::from_utf8(namespace.wrap_command(&self.directory.build_command(arguments)).output().unwrap().stdout)
            .unwrap()
    }
}

pub fn can_reach(from: &Namespace, addr: &str) -> bool {
    from.script_succeeds(&format!("timeout 2 bash -c 'exec 3<>/dev/tcp/{addr}/7; echo hello >&3; read <&3'"))
}
