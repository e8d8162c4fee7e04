use flowwarden_common::time::{DAY, HOUR, get_wall_time};
use flowwarden_detect::TrafficBucket;
use flowwarden_store::{Error, Retention, Review, Status};

use super::*;

#[test]
fn incident_round_trips_without_duplicates() {
    let (directory, store) = create_store();
    store_events(
        &store,
        [build_opened_event(1), build_opened_event(1), Event { change: Change::Closed, ..build_opened_event(1) }],
    );
    let store = Store::open(directory.path()).unwrap();
    assert_eq!(list_ids(&store, IncidentFilter::default()), [1]);
    let incident = store.get_incident(1).unwrap();
    assert_eq!((incident.report, incident.ongoing), (build_opened_event(1).incident, false));
}

#[test]
fn an_escalation_undoes_an_acknowledgement_but_no_verdict() {
    let (_directory, store) = create_store();
    store_events(&store, [build_opened_event(1), build_opened_event(2), build_opened_event(3)]);
    for (number, review) in [(1, Review::Acknowledged), (2, Review::Acknowledged), (3, Review::False)] {
        store.set_review(number, review).unwrap();
    }
    let changes = [(1, Change::Updated), (2, Change::Escalated), (3, Change::Escalated)];
    let build_worse_event = |(id, change)| {
        let mut event = Event { change, ..build_opened_event(id) };
        (event.incident.severity, event.incident.flows) = (2, 50);
        event
    };
    store_events(&store, changes.map(build_worse_event));
    let reviews = [1, 2, 3].map(|number| store.get_incident(number).unwrap().review);
    assert_eq!(reviews, [Review::Acknowledged, Review::New, Review::False]);
}

#[test]
fn search_matches_prefixes_and_ignores_query_syntax() {
    let (_directory, store) = create_store();
    store_events(&store, [build_opened_event(1), build_opened_event(12)]);
    let found =
        |text: &str| list_ids(&store, IncidentFilter { search: Some(text.into()), ..IncidentFilter::default() });
    for text in ["CAM", "porch-c", "192.168.", "example.com", "api.eu.example.com", "23", "probed sca", "02:00", "\"*"]
    {
        assert_eq!(found(text), [12, 1], "{text}");
    }
    for text in ["192.168.1.12", "camera-12", "02:00:00:00:00:0c"] {
        assert_eq!(found(text), [12], "{text}");
    }
    for text in ["443", "camera OR toaster", "k=scan", "NEAR(a b)", "'; DROP TABLE incidents; --", "é\0"] {
        assert_eq!(found(text), [0; 0], "{text}");
    }
}

#[test]
fn filters_pages_and_counts_match_a_linear_scan() {
    let (_directory, store) = create_store();
    let mut state = 7_u64;
    let mut draw_below = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % limit
    };
    let (sites, kinds) =
        (["shop", "Shop"], [IncidentKind::Scan, IncidentKind::Flood, IncidentKind::Other("C&C \"x\"".into())]);
    for _ in 0..300 {
        let mut event = build_opened_event(draw_below(60));
        event.change = [Change::Opened, Change::Escalated, Change::Closed][draw_below(3) as usize];
        (event.incident.severity, event.incident.kind) =
            (1 + draw_below(3) as u8, kinds[draw_below(3) as usize].clone());
        store
            .apply_update(sites[draw_below(2) as usize], &SiteUpdate { events: vec![event], ..SiteUpdate::default() })
            .unwrap();
        _ = store.set_review(
            draw_below(200) as i64,
            [Review::Acknowledged, Review::True, Review::False][draw_below(3) as usize],
        );
    }
    let all = store.list_incidents(&IncidentFilter { limit: Some(500), ..IncidentFilter::default() }).unwrap();
    for _ in 0..200 {
        let filter = IncidentFilter {
            site: sites.get(draw_below(3) as usize).map(|&site| site.into()),
            kind: kinds.get(draw_below(5) as usize).map(IncidentKind::to_string),
            severity: Some(draw_below(6) as u8).filter(|severity| (1..=3).contains(severity)),
            status: [Status::New, Status::True].get(draw_below(4) as usize).copied(),
            ongoing: [true, false].get(draw_below(4) as usize).copied(),
            before: Some(draw_below(150) as i64),
            limit: Some(7),
            ..IncidentFilter::default()
        };
        let expected = all.iter().filter(|incident| {
            filter.site.as_ref().is_none_or(|site| *site == incident.site)
                && filter.kind.as_ref().is_none_or(|kind| kind == incident.report.kind.name())
                && filter.severity.is_none_or(|severity| severity == incident.report.severity)
                && filter.status.is_none_or(|status| status == incident.status())
                && filter.ongoing.is_none_or(|ongoing| ongoing == incident.ongoing)
                && Some(incident.number) < filter.before
        });
        assert_eq!(store.list_incidents(&filter).unwrap(), Vec::from_iter(expected.take(7).cloned()), "{filter:?}");
    }
    for count in store.count_incidents(None).unwrap() {
        let alike = |incident: &&flowwarden_store::StoredIncident| {
            (incident.status(), incident.report.severity, incident.ongoing)
                == (count.status, count.severity, count.ongoing)
        };
        assert_eq!(all.iter().filter(alike).count() as i64, count.count);
    }
    for severity in 0..3 {
        let drawn: i64 = store.get_timeline(None, DAY).unwrap().iter().map(|bucket| bucket.incidents[severity]).sum();
        assert_eq!(
            drawn as usize,
            all.iter().filter(|incident| usize::from(incident.report.severity) == severity + 1).count()
        );
    }
}

#[test]
fn the_timeline_covers_its_span_at_any_length() {
    let (_directory, store) = create_store();
    let traffic =
        (0..40 * 24).map(|hour| TrafficBucket { start: START - 50 * DAY + hour * HOUR, flows: 1, bytes: 10 }).collect();
    store.apply_update(LOCAL, &SiteUpdate { traffic, ..SiteUpdate::default() }).unwrap();
    for hours in [1, 6, 24, 25, 7 * 24, 30 * 24] {
        let buckets = store.get_timeline(Some(LOCAL), hours * HOUR).unwrap();
        let flows: f64 = buckets.iter().map(|bucket| bucket.flows).sum();
        assert!(buckets.len() <= 96 && (flows - hours as f64).abs() <= (buckets[0].width / HOUR) as f64, "{hours}");
    }
}

#[test]
fn retention_keeps_reviewed_incidents() {
    let (_directory, store) = create_store();
    store_events(&store, (1..=5).map(build_opened_event));
    store.set_review(1, Review::True).unwrap();
    store.prune(Retention { keep_days: 90, max_incidents: 3, ..Retention::default() }, get_wall_time()).unwrap();
    assert_eq!(list_ids(&store, IncidentFilter::default()), [5, 4, 1]);
    let prune_at = |day| store.prune(Retention::default(), get_wall_time() + day * DAY).unwrap();
    // Steps of the wall clock, to 1970 and to next year, age nothing.
    for day in [-20_000, 0, 365, 0, 365, 0].into_iter().chain(1..=89) {
        prune_at(day);
    }
    assert_eq!(list_ids(&store, IncidentFilter::default()), [5, 4, 1]);
    prune_at(91);
    assert_eq!(list_ids(&store, IncidentFilter { search: Some("camera".into()), ..IncidentFilter::default() }), [1]);
    assert_eq!(store.count_incidents(None).unwrap().iter().map(|count| count.count).sum::<i64>(), 1);
}

#[test]
fn a_missing_foreign_or_later_store_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    assert!(matches!(Store::open(directory.path()), Err(Error::Missing(_))));
    drop(Store::create(directory.path()).unwrap());
    let file = directory.path().join("flowwarden.db");
    for (pragma, message) in [("user_version", "upgrade flowwarden"), ("application_id", "another program")] {
        rusqlite::Connection::open(&file).unwrap().pragma_update(None, pragma, 999).unwrap();
        assert!(Store::open(directory.path()).err().unwrap().to_string().contains(message));
    }
    std::fs::write(&file, "a text that is long enough to stand where a database's header would").unwrap();
    assert!(Store::open(directory.path()).err().unwrap().to_string().contains("not a database"));
}
