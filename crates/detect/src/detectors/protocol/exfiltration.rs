//! Files that leave the network unencrypted: credentials to any remote host, and documents to one that has no name.

use flowwarden_flows::Flow;
use flowwarden_flows::facts::{Content, NameSource};

use super::{Violation, format_endpoints};
use crate::IncidentKind;
use crate::finding::Owner;

/// Cameras store these by FTP.
const MEDIA_EXTENSIONS: [&str; 12] =
    ["jpg", "jpeg", "png", "gif", "avi", "mp4", "mkv", "mov", "dav", "264", "h264", "wav"];

pub(super) fn check_upload(flow: &Flow) -> Option<Violation> {
    if !flow.orig.local || flow.resp.local || flow.resp.addr.is_multicast() {
        return None;
    }
    let raw_content = flow.dialogue().and_then(|dialogue| dialogue.orig_content);
    let content = raw_content.or_else(|| flow.http()?.request_content);
    let is_unnamed = flow.resp.name_source != Some(NameSource::Dns)
        && flow.http().is_none_or(|http| !http.host.bytes().any(|byte| byte.is_ascii_alphabetic()));
    let ftp = flow.ftp().filter(|ftp| ftp.uploads > 0 && !MEDIA_EXTENSIONS.contains(&ftp.upload_extension.as_str()));
    let file = match (content, ftp) {
        (Some(Content::Credentials), _) => "a password file or a private key".into(),
        (Some(Content::Archive), _) if is_unnamed => "an archive or a document".into(),
        (_, Some(ftp)) if is_unnamed && ftp.upload_extension.is_empty() => "a file by FTP".into(),
        (_, Some(ftp)) if is_unnamed => format!("a .{} file by FTP", ftp.upload_extension),
        _ => return None,
    };
    let is_conclusive = content == Some(Content::Credentials);
    let (client, server) = format_endpoints(flow);
    let normal = if is_conclusive {
        "such files never leave a device"
    } else {
        "a device finds its own services by DNS, and did not look this one up"
    };
    let description = format!("{client} sent {file} unencrypted to {server}; {normal}");
    Some(Violation {
        kind: IncidentKind::Exfiltration,
        owner: Owner::Actor(flow.orig.addr),
        description,
        is_conclusive,
    })
}
