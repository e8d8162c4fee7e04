//! The incident kind of each class of the public data sets.

use flowwarden_models::Model;

use crate::IncidentKind;

/// The first kind with a matching word applies. A word that ends in `*` matches anywhere in the name, and any other
/// must be a whole word of it.
const KIND_WORDS: [(IncidentKind, &str); 9] = [
    (IncidentKind::PasswordGuessing, "brute* patator password dictionary* guess*"),
    (IncidentKind::Scan, "scan* recon* sweep* nmap probe fingerprinting discovery"),
    (IncidentKind::Flood, "dos ddos drdos flood* slowloris* slowite reflection"),
    (IncidentKind::Spoofing, "spoof* mitm poisoning"),
    (IncidentKind::WebAttack, "xss injection* sql* web"),
    (IncidentKind::Exfiltration, "exfiltration* theft keylogging"),
    (IncidentKind::Tunnel, "tunnel*"),
    (IncidentKind::Mining, "mining cryptojacking"),
    (IncidentKind::CommandAndControl, "c&c c2 bot botnet backdoor backdoors"),
];

impl IncidentKind {
    /// The kind of the class `name`: the kind of that name, or one that a word in it names, such as `flood` for `DDoS`.
    /// Any other class is a kind of its own.
    pub fn from_class_name(name: &str) -> Self {
        let (kind, lowercase) = (Self::from(name.to_owned()), name.to_lowercase());
        let is_match = |pattern: &str| match pattern.strip_suffix('*') {
            Some(part) => lowercase.contains(part),
            None => lowercase.split(|c: char| !c.is_alphanumeric() && c != '&').any(|word| word == pattern),
        };
        match kind {
            Self::Other(_) => {
                KIND_WORDS.into_iter().find(|(_, words)| words.split(' ').any(is_match)).map_or(kind, |(kind, _)| kind)
            }
            _ => kind,
        }
    }
}

/// Each attack class of `model`, with its kind. A class whose name has none takes that of its attack family.
pub fn list_class_kinds(model: &Model) -> Vec<(&str, IncidentKind)> {
    let find_kind = |name: &str| {
        let candidates = [name, model.get_attack_family(name)].map(IncidentKind::from_class_name);
        candidates
            .into_iter()
            .find(|kind| !matches!(kind, IncidentKind::Other(_)))
            .unwrap_or_else(|| name.to_owned().into())
    };
    let attacks = model.classes.iter().filter(|class| !class.benign);
    attacks.map(|class| (class.name.as_str(), find_kind(&class.name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_of_the_public_data_sets_map_to_kinds() {
        for (kind, classes) in [
            ("flood", "DDoS,DoS Hulk,DOS_SYN_Hping,DDoS-PSHACK_Flood,DrDoS_NTP,flood"),
            ("scan", "Reconnaissance,PortScan,PartOfAHorizontalPortScan,scanning,NMAP_OS_DETECTION"),
            ("password-guessing", "FTP-Patator,Web Attack - Brute Force,password,Mirai-Hostbruteforceg"),
            ("command-and-control", "C&C,C&C-HeartBeat,Bot,command-and-control"),
            ("web-attack", "Web Attack - XSS,injection,SQL_injection"),
            ("spoofing", "ARP_poisioning_MITM,DNS_Spoofing"),
            ("Robot Windows", "Robot Windows"),
        ] {
            for class in classes.split(',') {
                assert_eq!(IncidentKind::from_class_name(class).name(), kind, "{class}");
            }
        }
    }
}
