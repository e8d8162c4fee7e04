//! Known data sets, on synthetic rows with their real column names.

use flowwarden_tables::{ReadOptions, Table};

use crate::{column_names, format_rows, parse_table, read_all};

fn read_portable(text: &str) -> Table {
    read_all(&[text.as_bytes()], &ReadOptions { portable: true, ..ReadOptions::default() }).unwrap().0
}

fn data_set_name(table: &Table) -> &str {
    table.origin.data_set.as_deref().unwrap_or_default()
}

#[test]
fn headerless_files_are_recognized_by_row_shape() {
    let kdd = |ends: [&str; 2]| ends.map(|end| format!("3,udp,ntp_u,SF,9,8,{}{end}\n", "0,".repeat(35))).concat();
    let (nsl, cup) = (parse_table(kdd(["normal,4", "smurf,9"])), parse_table(kdd(["normal.", "smurf."])));
    assert_eq!([data_set_name(&nsl), data_set_name(&cup)], ["NSL-KDD", "KDD Cup 99"]);
    assert_eq!((column_names(&nsl), nsl.columns.len(), cup.classes[0].benign), (column_names(&cup), 41, true));
    let families =
        read_all(&[kdd(["satan.", "smurf."]).as_bytes()], &ReadOptions { families: true, ..ReadOptions::default() })
            .unwrap()
            .0;
    assert_eq!(families.classes.iter().map(|class| &class.name).collect::<Vec<_>>(), ["DoS", "Probe"]);

    let unsw =
        |end: &str| format!("10.0.0.1,0x20,10.0.0.2,0x50,tcp,FIN,{}-,{}{end}\n", "1,".repeat(7), "2,".repeat(33));
    let raw = parse_table(unsw(",0") + &unsw(" Backdoors ,1"));
    assert_eq!(
        (data_set_name(&raw), raw.column("dsport").unwrap().values[0], raw.columns.len()),
        ("UNSW-NB15 (raw)", 80.0, 40)
    );
    assert_eq!(raw.classes.iter().map(|class| &class.name).collect::<Vec<_>>(), ["Normal", "Backdoor"]);
}

#[test]
fn portable_columns_have_the_meters_names_and_units() {
    for (name, text, columns, row) in [
        (
            "CSE-CIC-IDS2018",
            "Dst Port,Protocol,Timestamp,Flow Duration,Tot Fwd Pkts,TotLen Fwd Pkts,Fwd Header Len,Init Fwd Win Byts,Label\n\
             22,6,01/02/2018 01:02:03,2500000,2,100,40,-1,SSH-Bruteforce\n",
            "proto resp_port duration orig_bytes orig_pkts orig_ip_bytes",
            "tcp 22 2.5 100 2 180 ssh-bruteforce",
        ),
        (
            "CICIDS2017",
            "Destination Port,Total Fwd Packets,Total Backward Packets,Total Length of Bwd Packets,Init_Win_bytes_forward,Label\n\
             23,1,1,6,1024,PortScan\n",
            "resp_port orig_pkts resp_pkts",
            "23 1 1 portscan",
        ),
        (
            "Bot-IoT",
            "pkSeqID,proto,saddr,dport,seq,dur,stddev,spkts,sbytes,drate,attack,category,subcategory \n\
             1,arp,10.0.0.1,-1,9,0.5,0,2,120,0,1,DoS,TCP\n",
            "proto resp_port duration orig_pkts orig_ip_bytes",
            "other  0.5 2 92 dos",
        ),
        (
            "NF-v2",
            "L4_DST_PORT,PROTOCOL,L7_PROTO,IN_BYTES,DURATION_IN,Label,Attack\n53,17,5,70,250,0,Benign\n",
            "proto resp_port duration orig_ip_bytes",
            "udp 53 0.25 70 benign",
        ),
        (
            "IoT-23",
            "orig_pkts,orig_ip_bytes,resp_ip_bytes,label,proto_tcp,proto_udp,conn_state_S0\n1,40,0,Okiru,0,1,1\n",
            "proto conn_state orig_pkts orig_ip_bytes resp_ip_bytes",
            "udp s0 1 40 0 okiru",
        ),
    ] {
        let table = read_portable(text);
        assert_eq!(
            (data_set_name(&table), column_names(&table).join(" "), format_rows(&table)),
            (name, columns.into(), vec![row.into()])
        );
    }
}

#[test]
fn every_layout_of_iot23_labels_gives_the_same_classes() {
    for (heading, benign, attack) in [
        ("label,detailed-label", "Benign,-", "Malicious,C&C-FileDownload"),
        ("label,detailed-label", "benign,", "Malicious   C&C,FileDownload"),
        ("label", "-   benign   -", "C&C-FileDownload"),
        ("tunnel_parents   label   detailed-label", "(empty)   Benign   -", "Cx1   Malicious   C&C-FileDownload"),
    ] {
        let table =
            parse_table(format!("orig_pkts,orig_ip_bytes,resp_ip_bytes,{heading}\n1,2,3,{benign}\n4,5,6,{attack}\n"));
        assert_eq!(format_rows(&table), ["1 2 3 benign", "4 5 6 c&c-filedownload"], "{heading}");
    }
}

#[test]
fn cic_twelve_hour_timestamps_are_ordered_correctly() {
    let text =
        "Total Backward Packets,Init_Win_bytes_forward,Timestamp,Label\n1,1,6/7/2017 1:05,a\n1,1,6/7/2017 11:05,b\n";
    let times =
        read_all(&[text.as_bytes()], &ReadOptions { times: true, ..ReadOptions::default() }).unwrap().0.times.unwrap();
    assert_eq!(times, [1_499_346_300.0, 1_499_339_100.0]);
}

#[test]
fn recent_data_sets_have_their_labels_and_no_identifiers() {
    for (name, header, row, features, class) in [
        ("CICIoT2023", "flow_duration,Header_Length,Tot sum,Tot size,label", "1,2,3,4,XSS", "1 2 3 4", "xss"),
        ("CIC IoMT 2024", "Header_Length,Tot sum,Tot size,Magnitue,label", "1,2,3,4,Benign", "1 2 3 4", "benign"),
        (
            "CIC-DDoS2019",
            "Total Backward Packets,Init_Win_bytes_forward,SimillarHTTP,Inbound,Label",
            "1,2,0,1,DrDoS_LDAP",
            "1 2",
            "ldap",
        ),
        ("CICFlowMeter 4", "Src Port,Total Fwd Packet,FWD Init Win Bytes,Label", "9,1,2,BENIGN", "1 2", "benign"),
        (
            "IoTID20",
            "Tot_Fwd_Pkts,Init_Fwd_Win_Byts,Label,Cat,Sub_Cat",
            "1,2,Anomaly,DoS,DoS-Synflooding",
            "1 2",
            "dos-synflooding",
        ),
        ("MQTTset", "tcp.time_delta,mqtt.kalive,mqtt.msgid,target", "1,2,77,legitimate", "1 2", "legitimate"),
        (
            "X-IIoTID",
            "Scr_port,Scr_bytes,Des_bytes,paket_rate,class1,class2,class3",
            "9,1,2,#DIV/0!,fuzzing,Reconnaissance,Attack",
            "1 2 ",
            "fuzzing",
        ),
        ("WUSTL-IIoT", "sIpId,dIpId,SrcPkts,Traffic,Target", "8,9,1,DoS,1", "1", "dos"),
        ("N-BaIoT", "MI_dir_L5_weight,HH_jit_L5_mean,label", "1,2,benign_traffic", "1 2", "benign"),
        ("ToN-IoT telemetry", "date,time,humidity,label,type", "25-Apr-19,08:59:02,1,1,ddos", "1", "1"),
        ("NF-v3", "L4_DST_PORT,IN_BYTES,L7_PROTO,SRC_TO_DST_IAT_AVG,Label,Attack", "1,2,3,4,1,DoS", "1 2 3 4", "dos"),
        (
            "CTU-13",
            "SrcAddr,Dir,sTos,dTos,TotPkts,SrcBytes,Label",
            "10.0.0.1,who,1,2,3,4,flow=From-Botnet-V42-UDP-DNS",
            "who 1 2 3 4",
            "botnet",
        ),
        ("NFStream", "bidirectional_first_seen_ms,src2dst_packets,dst2src_bytes,label", "9,1,2,dos", "1 2", "dos"),
    ] {
        let table = parse_table(format!("{header}\n{row}\n"));
        assert_eq!((data_set_name(&table), format_rows(&table)), (name, vec![format!("{features} {class}")]));
    }
}

#[test]
fn class_is_taken_from_the_file_name() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["Benign_train", "TCP_IP-DDoS-SYN1_train", "TCP_IP-DDoS-SYN2_test"] {
        let text = "Header_Length,Tot sum,Tot size,Magnitue\n1,2,3,4\n";
        std::fs::write(directory.path().join(format!("{name}.pcap.csv")), text).unwrap();
    }
    let table = flowwarden_tables::read(&[directory.path().into()], &ReadOptions::default()).unwrap().0;
    assert_eq!(format_rows(&table), ["1 2 3 4 benign", "1 2 3 4 tcp_ip-ddos-syn", "1 2 3 4 tcp_ip-ddos-syn"]);
}
