//! Classifies the first bytes of a payload or an HTTP body.

use super::{contains, get_prefix};
use crate::facts::{Content, Side};

const MAX_INSPECTED_BYTES: usize = 256;
const MAX_PROMPT_BYTES: usize = 80;

/// The content of each side of a flow whose protocol is unknown.
#[derive(Default)]
pub struct ContentSniffer([Option<Content>; 2]);

impl ContentSniffer {
    pub fn add_payload(&mut self, sender: Side, bytes: &[u8]) {
        update_content(&mut self.0[sender as usize], bytes);
    }

    pub fn get_contents(&self) -> [Option<Content>; 2] {
        self.0
    }
}

/// Sets `content` from the first payload, and again from a later one that is more than plain text or binary data.
pub fn update_content(content: &mut Option<Content>, bytes: &[u8]) {
    if !bytes.is_empty() && content.is_none_or(is_plain) {
        merge_content(content, Some(classify_content(bytes)));
    }
}

/// Keeps the first notable content, or else the first.
pub fn merge_content(content: &mut Option<Content>, found: Option<Content>) {
    if content.is_none() || (content.is_some_and(is_plain) && !found.is_none_or(is_plain)) {
        *content = found;
    }
}

fn is_plain(content: Content) -> bool {
    matches!(content, Content::Text | Content::Binary)
}

/// Whether `bytes` are printable ASCII, white space and terminal control characters.
pub fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r' | 0x07 | 0x1b))
}

fn classify_content(payload: &[u8]) -> Content {
    let bytes = get_prefix(payload, MAX_INSPECTED_BYTES);
    match bytes {
        [0x7f, b'E', b'L', b'F', ..] | [b'#', b'!', b'/', ..] => Content::Executable,
        [b'M', b'Z', ..] if contains(bytes, "This program") => Content::Executable,
        [b'P', b'K', 3, 4, ..]
        | [b'7', b'z', 0xbc, 0xaf, ..]
        | [b'R', b'a', b'r', b'!', ..]
        | [b'%', b'P', b'D', b'F', ..]
        | [0xd0, 0xcf, 0x11, 0xe0, ..]
        | [b'S', b'Q', b'L', b'i', b't', b'e', b' ', b'f', ..] => Content::Archive,
        _ if !is_text(bytes) => Content::Binary,
        _ if is_credential_file(bytes) => Content::Credentials,
        _ if starts_like_shell(bytes) || ends_with_prompt(payload) => Content::Shell,
        _ => Content::Text,
    }
}

fn is_credential_file(text: &[u8]) -> bool {
    let is_account_entry = |line: &[u8]| line.starts_with(b"root:") && line.split(|&byte| byte == b':').count() >= 7;
    text.split(|&byte| byte == b'\n').take(1).any(is_account_entry)
        || (text.starts_with(b"-----BEGIN ") && contains(get_prefix(text, 48), "PRIVATE KEY"))
}

/// Whether `text` is what a shell prints when it starts, or runs `id`.
fn starts_like_shell(text: &[u8]) -> bool {
    const BANNERS: [(&str, &str); 4] = [
        ("Microsoft Windows ", "[Version "),
        ("Windows PowerShell", "Copyright"),
        ("BusyBox v", "built-in shell"),
        ("uid=", ") gid="),
    ];
    let text = text.trim_ascii_start();
    BANNERS.iter().any(|(prefix, mark)| text.starts_with(prefix.as_bytes()) && contains(text, mark))
        || (contains(get_prefix(text, 16), "sh: ")
            && (contains(text, "job control") || contains(text, "process group")))
}

/// Whether the last line is the prompt of a Unix shell, `cmd` or PowerShell.
fn ends_with_prompt(payload: &[u8]) -> bool {
    let line = &payload[memchr::memrchr(b'\n', payload).map_or(0, |offset| offset + 1)..];
    match line.strip_prefix(b"PS ").unwrap_or(line) {
        _ if line.len() > MAX_PROMPT_BYTES => false,
        [b'A'..=b'Z', b':', b'\\', .., b'>'] | [b'A'..=b'Z', b':', b'\\', .., b'>', b' '] | [b'#' | b'$', b' '] => true,
        [start @ .., b'#' | b'$', b' '] => {
            let has_location = start.iter().any(|byte| b"@/~".contains(byte)) || contains(start, "sh-");
            has_location && start.iter().filter(|&&byte| byte == b' ').count() <= 1
        }
        _ => false,
    }
}
