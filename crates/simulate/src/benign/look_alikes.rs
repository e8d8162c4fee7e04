//! Healthy traffic that resembles the attacks of `attacks/payloads.rs`.

use crate::network::SimulatedNetwork;
use crate::packet::Host;
use crate::shapes::RequestSeries;

/// Adds each look-alike once, from `client` and from about `start`.
pub fn simulate_look_alikes(network: &mut SimulatedNetwork, client: Host, start: f64) {
    let (remote, local) = (network.new_remote_host(client), network.add_host(client.stack));
    let build_series = |server, count, interval| RequestSeries { client, server, start, count, interval };
    // A content network generates a host name for each stream.
    build_series(network.resolver, 80, 5.0).look_up_subdomains(network, 24, false, Some(remote.addr));
    // A search for the path MTU.
    build_series(remote, 40, 1.0).ping(network, false);
    // A lamp's control protocol.
    build_series(local, 60, 10.0).call_json_rpc(network, "get_prop", "props");
    // A dashboard polls pages that a firmware update has removed, and a master polls registers that were misconfigured.
    build_series(local, 300, 2.0).request_missing_pages(network, 3);
    build_series(local, 300, 1.0).read_missing_registers(network, 4);
}
