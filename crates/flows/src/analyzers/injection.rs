//! Finds the syntax of SQL, shells and other languages in the parts of an HTTP request.
//!
//! Each pattern is a construct that changes how a server parses its input, not a word that ordinary text contains.

use super::{contains, get_prefix};
use crate::facts::InjectionSyntax;

const MAX_INSPECTED_BYTES: usize = 2048;

const SQL_PATTERNS: &[&str] = &[
    "union select",
    "union all select",
    "information_schema.",
    "waitfor delay",
    "pg_sleep(",
    "and sleep(",
    "or sleep(",
    "select sleep(",
    "select(sleep(",
    "extractvalue(",
    "updatexml(",
    "xp_cmdshell",
    "load_file(",
    "into outfile",
    "; drop table",
    ";drop table",
];
const SCRIPT_PATTERNS: &[&str] = &["<script", " onerror=", "<svg onload=", "<svg/onload=", "javascript:alert("];
const TRAVERSAL_PATTERNS: &[&str] = &["../../../", "..\\..\\", "/etc/passwd", "/etc/shadow", "/proc/self/", "win.ini"];
const CODE_PATTERNS: &[&str] = &[
    "${jndi:",
    "${${",
    "%{(#",
    "${(#",
    "<?php",
    "php://",
    "allow_url_include",
    "call_user_func",
    "shell_exec(",
    "passthru(",
    "eval($",
    "eval(base64_decode",
    "die(md5(",
    "die(@md5(",
    "java.lang.runtime",
    "java.lang.processbuilder",
    "class.module.classloader",
    "system \"file:",
];
/// Commands that fetch or run a program, or show that a command ran.
const SHELL_COMMANDS: &[&str] = &[
    "wget ",
    "curl ",
    "tftp ",
    "chmod ",
    "busybox ",
    "nc -",
    "sh -c",
    "bash -",
    "cat /",
    "rm -",
    "cd /",
    "ls -",
    "ping -",
    "uname -",
    "whoami",
    "telnetd",
    "/bin/",
    "powershell ",
    "cmd /c",
    "cmd.exe",
];

/// Inspects a request target or a form.
pub fn find_in_parameters(encoded: &[u8]) -> Option<InjectionSyntax> {
    // Most requests have nothing that a pattern needs.
    let is_notable = |index: usize| match encoded[index..] {
        [b'.', b'.', ..] | [b'/', b'e', b't', b'c', ..] | [b':', b'/', ..] | [b'w', b'h', b'o', b'a', ..] => true,
        [byte, ..] => {
            !(byte.is_ascii_alphanumeric()
                || matches!(byte, b'/' | b'=' | b'&' | b'?' | b'-' | b'_' | b'.' | b',' | b':'))
        }
        [] => false,
    };
    if !(0..encoded.len()).any(is_notable) {
        return None;
    }
    let text = normalize(encoded);
    find_command(&text).or_else(|| {
        if contains_any(&text, SQL_PATTERNS) || has_tautology(&text) {
            Some(InjectionSyntax::Sql)
        } else if contains_any(&text, TRAVERSAL_PATTERNS) {
            Some(InjectionSyntax::Traversal)
        } else {
            contains_any(&text, SCRIPT_PATTERNS).then_some(InjectionSyntax::Script)
        }
    })
}

/// Inspects the start of a body. A document may contain SQL, markup and paths, so only a form is searched for those.
pub fn find_in_body(body: &[u8], is_form: bool) -> Option<InjectionSyntax> {
    match super::content::is_text(get_prefix(body, 64)) {
        true if is_form => find_in_parameters(body),
        true => find_command(&body.to_ascii_lowercase()),
        false => None,
    }
}

/// Inspects the value of a header, which servers pass to shells and loggers.
pub fn find_in_header(value: &[u8]) -> Option<InjectionSyntax> {
    if value.starts_with(b"() {") {
        return Some(InjectionSyntax::Shell);
    }
    memchr::memchr2(b'{', b'`', value)
        .and_then(|_| find_command(&get_prefix(value, MAX_INSPECTED_BYTES).to_ascii_lowercase()))
}

fn find_command(text: &[u8]) -> Option<InjectionSyntax> {
    if has_shell_command(text) {
        Some(InjectionSyntax::Shell)
    } else {
        contains_any(text, CODE_PATTERNS).then_some(InjectionSyntax::Code)
    }
}

fn contains_any(text: &[u8], patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| contains(text, pattern))
}

/// Decodes percent escapes twice, as some servers do, and folds case, white space and empty SQL comments.
fn normalize(encoded: &[u8]) -> Vec<u8> {
    let decoded = decode_percent(&decode_percent(get_prefix(encoded, MAX_INSPECTED_BYTES)));
    let (mut text, mut rest) = (Vec::with_capacity(decoded.len()), &decoded[..]);
    while let Some(&first) = rest.first() {
        let (byte, length) = match first {
            b'/' if rest.starts_with(b"/**/") => (b' ', 4),
            b'+' | b'\t' => (b' ', 1),
            _ => (first.to_ascii_lowercase(), 1),
        };
        if byte != b' ' || text.last() != Some(&b' ') {
            text.push(byte);
        }
        rest = &rest[length..];
    }
    text
}

fn decode_percent(mut encoded: &[u8]) -> Vec<u8> {
    let read_digit = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let mut decoded = Vec::with_capacity(encoded.len());
    while let Some(&first) = encoded.first() {
        let escaped = match *encoded {
            [b'%', high, low, ..] => read_digit(high).zip(read_digit(low)).map(|(high, low)| high << 4 | low),
            _ => None,
        };
        decoded.push(escaped.unwrap_or(first));
        encoded = &encoded[if escaped.is_some() { 3 } else { 1 }..];
    }
    decoded
}

/// Whether a command follows a shell's separator or substitution.
fn has_shell_command(text: &[u8]) -> bool {
    let is_command_start = |index: usize| match text[index] {
        b';' | b'|' | b'`' => true,
        b'(' => text[..index].ends_with(b"$"),
        b'&' => text[..index].ends_with(b"&"),
        // The first command of a parameter that is passed to a shell whole.
        b'?' | b'=' => {
            let (name, value) = (&text[..index], &text[index + 1..]);
            ["cmd", "command", "exec"].iter().any(|known| name.ends_with(known.as_bytes()))
                || value.starts_with(b"cd /tmp")
                || value.starts_with(b"wget http")
        }
        _ => false,
    };
    let is_command = |rest: &[u8]| SHELL_COMMANDS.iter().any(|command| rest.starts_with(command.as_bytes()));
    (0..text.len()).any(|index| is_command_start(index) && is_command(text[index + 1..].trim_ascii_start()))
        || contains_any(text, &["${ifs}", "$(id)", "`id`;", ";id;"])
}

/// Whether `AND` or `OR` is followed by a comparison of two constants, as in `or 1=1` and `or 'a'='a`.
fn has_tautology(text: &[u8]) -> bool {
    let is_constant_start = |rest: &[u8]| matches!(rest.trim_ascii_start(), [b'0'..=b'9' | b'\'' | b'"', ..]);
    let is_comparison = |rest: &[u8]| {
        let rest = rest.trim_ascii_start();
        let constant_length = match rest {
            [quote @ (b'\'' | b'"'), inner @ ..] => {
                memchr::memchr(*quote, get_prefix(inner, 16)).map_or(0, |end| end + 2)
            }
            _ => rest.iter().take_while(|byte| byte.is_ascii_digit()).count(),
        };
        constant_length > 0
            && rest[constant_length..].trim_ascii_start().strip_prefix(b"=").is_some_and(is_constant_start)
    };
    // Query builders start with `WHERE 1=1 AND`, and a complete statement is an API's input.
    let is_statement = contains(text, " where ");
    !is_statement
        && (1..text.len()).any(|index| {
            let operand = text[index..].strip_prefix(b"or").or_else(|| text[index..].strip_prefix(b"and"));
            b" '\")".contains(&text[index - 1]) && operand.is_some_and(is_comparison)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syntax_is_found_through_encodings() {
        for (target, expected) in [
            ("/item?id=1%27+OR+%271%27%3D%271", InjectionSyntax::Sql),
            ("/item?id=1/**/UNION/**/SELECT/**/x", InjectionSyntax::Sql),
            ("/get?f=%252e%252e%252f..%2f..%2fx", InjectionSyntax::Traversal),
            ("/find?q=%3CScript%3E", InjectionSyntax::Script),
            ("/ping?host=x;+whoami", InjectionSyntax::Shell),
            ("/x.php?cmd=whoami", InjectionSyntax::Shell),
            ("/page?name=php://x", InjectionSyntax::Code),
        ] {
            assert_eq!(find_in_parameters(target.as_bytes()), Some(expected), "{target}");
        }
    }

    #[test]
    fn ordinary_requests_have_none() {
        for target in [
            "/search?q=rock+and+roll+or+jazz",
            "/query?q=SELECT+mean(v)+FROM+t+WHERE+host%3D'a'+AND+1%3D1",
            "/api?fields=name|id|cat;lang=sh",
            "/static/../img/a.png",
            "/cgi?cmd=reboot&path=/bin/",
            "/search?q=how+to+use+curl+and+wget",
        ] {
            assert_eq!(find_in_parameters(target.as_bytes()), None, "{target}");
        }
        assert_eq!(find_in_body(b"<a>&lt;script&gt; ../../../x</a>", false), None);
        assert_eq!(find_in_header(b"session={\"id\":1}; cat=2"), None);
    }
}
