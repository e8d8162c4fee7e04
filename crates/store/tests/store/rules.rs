use flowwarden_detect::AllowRule;
use flowwarden_store::{Review, Status};
use serde_json::json;

use super::*;

fn parse_rule(rule: serde_json::Value) -> AllowRule {
    serde_json::from_value(rule).unwrap()
}

fn list_allowed_ids(store: &Store) -> Vec<u64> {
    list_ids(store, IncidentFilter { status: Some(Status::Allowed), ..IncidentFilter::default() })
}

#[test]
fn rule_applies_to_stored_incidents_and_can_be_removed() {
    let (_directory, store) = create_store();
    store_events(&store, (1..=4).map(build_opened_event));
    for (rule, covered) in [
        (json!({"device": "02:00:00:00:00:02", "port": 23, "kind": "scan"}), &[2][..]),
        (json!({"device": "192.168.1.3", "peer": "203.0.113.5"}), &[3]),
        (json!({"device": "192.168.1.0/30", "peer": "example.com"}), &[3, 2, 1]),
        (json!({"device": "192.168.1.3", "kind": "flood"}), &[]),
    ] {
        let (number, count) = store.add_rule(LOCAL, &parse_rule(rule)).unwrap();
        assert_eq!((&list_allowed_ids(&store)[..], count), (covered, covered.len()));
        store.remove_rule(number).unwrap();
        assert_eq!(list_allowed_ids(&store), [0; 0]);
    }
}

#[test]
fn a_rule_hides_no_other_site_no_confirmed_attack_and_no_incident_that_outgrows_it() {
    let (_directory, store) = create_store();
    store_events(&store, (1..=3).map(build_opened_event));
    store.apply_update("shop", &SiteUpdate { events: vec![build_opened_event(9)], ..SiteUpdate::default() }).unwrap();
    store.set_review(1, Review::True).unwrap();
    store.add_rule(LOCAL, &parse_rule(json!({"port": 23}))).unwrap();
    let mut wider = build_opened_event(2);
    wider.incident.evidence[0].dst.port = 22;
    store_events(&store, [wider, build_opened_event(4)]);
    assert_eq!(list_allowed_ids(&store), [4, 3]);
}

#[test]
fn a_rule_that_would_hide_everything_is_refused() {
    let (_directory, store) = create_store();
    store_events(&store, [build_opened_event(1)]);
    assert!(store.add_rule(LOCAL, &parse_rule(json!({"note": "all"}))).is_err());
    assert!(store.list_rules(None).unwrap().is_empty());
}
