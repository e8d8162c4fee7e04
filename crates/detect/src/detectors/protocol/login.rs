//! Password guessing, from the login results that a server sends.
//!
//! A client with an outdated password is refused again and again too, but it repeats that one password.

use flowwarden_common::time::{MINUTE, Micros};

use super::{Inspection, Violation, attribute_to_client, format_endpoints};
use crate::{IncidentKind, display};

const WINDOW: Micros = 30 * MINUTE;
const MIN_GUESSES: u32 = 8;
/// A form's result is not visible, and a proxy submits those of many users.
const MIN_FORMS: u32 = 20;
/// Where attempts cannot be compared, only a rate above that of any retry loop counts.
const OPAQUE_WINDOW: Micros = MINUTE;
const MIN_OPAQUE_FAILURES: u32 = 100;

pub(super) fn check_results(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, login) = (inspection.flow, inspection.flow.login()?);
    let pair = (flow.orig.addr, flow.resp.addr);
    let opaque_count = login.failures.saturating_sub(login.guesses).saturating_sub(login.repeats);
    let by_rate = inspection.add_counts(("opaque-logins", pair), OPAQUE_WINDOW, [opaque_count, login.successes]);
    let by_credentials = inspection.add_counts(("logins", pair), WINDOW, [login.guesses, login.forms, login.successes]);

    let protocol = login.protocol?.name();
    let (observed, duration, successes) = match (by_credentials.map(|found| (found.counts, found.duration)), by_rate) {
        (Some(([guesses, _, successes], duration)), _)
            if guesses.reaches(MIN_GUESSES) && guesses.recent > successes.recent =>
        {
            (format!("was refused with {}", guesses.format_total("different password")), duration, successes)
        }
        (Some(([_, forms, successes], duration)), _) if forms.reaches(MIN_FORMS) => {
            (format!("submitted {} to a form", forms.format_total("different password")), duration, successes)
        }
        (_, Some(found)) => {
            let [failures, successes] = found.counts;
            if !failures.reaches(MIN_OPAQUE_FAILURES) || failures.recent < 4.0 * successes.recent {
                return None;
            }
            (format!("was refused {}", failures.format_total("time")), found.duration, successes)
        }
        _ => return None,
    };
    let (client, server) = format_endpoints(flow);
    let result = match successes.total {
        0 => String::new(),
        _ => format!(", and was accepted {}", successes.format_total("time")),
    };
    let description = format!(
        "{client} {observed} at the {protocol} login of {server} in {}{result}; a user needs one or two attempts",
        display::format_duration(duration),
    );
    let owner = attribute_to_client(flow);
    Some(Violation { kind: IncidentKind::PasswordGuessing, owner, description, is_conclusive: true })
}
