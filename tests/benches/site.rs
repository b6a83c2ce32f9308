//! Measures the latency from an enrolment at one node until every other node stores it, through a loopback
//! broker.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use passerby::device::NodeTarget;
use passerby::io::ModelFile;
use passerby::sync::POLL_INTERVAL;
use passerby_core::id::PersonId;
use passerby_core::record::camera_id;
use passerby_tests::test_node::{TestNode, configure_node};
use passerby_tests::{Mosquitto, footage};

const NODE_COUNT: usize = 50;
const SIGHTING_COUNT: usize = 2000;
const SIGHTING_INTERVAL: Duration = Duration::from_millis(50);
/// A record that has not replicated this long after the last sighting counts as lost.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(5);

/// One node's measurements.
struct NodeLog {
    /// The index and assigned id of each of the node's own sightings.
    enrolments: Vec<(usize, PersonId)>,
    /// When the node first stored each id.
    arrival_times: HashMap<PersonId, Instant>,
}

fn get_sighting_time(start: Instant, sighting_index: usize) -> Instant {
    start + SIGHTING_INTERVAL * sighting_index as u32
}

fn run_node(node_index: usize, model: &ModelFile, broker: &Mosquitto, start: Instant) -> NodeLog {
    let camera_name = format!("camera {node_index}");
    let client = configure_node(NodeTarget::Host.connect(None).unwrap(), &camera_name, model, |settings| {
        settings.policy.replica_bytes_per_day = u32::MAX;
    });
    let mut record = footage::create_record(node_index, model);
    record[4..8].copy_from_slice(&camera_id(&camera_name).0.to_le_bytes());
    let (mut node, mut arrival_times) = (TestNode::new(client, broker), HashMap::new());
    let mut sighting_indices = (node_index..SIGHTING_COUNT).step_by(NODE_COUNT).peekable();

    while Instant::now() < get_sighting_time(start, SIGHTING_COUNT) + REPLICATION_TIMEOUT {
        if let Some(index) =
            sighting_indices.next_if(|&index| get_sighting_time(start, index) <= Instant::now())
        {
            node.submit_record(&record, index as u32);
        }
        // As with a real camera, the bridge receives a sighting only at its next poll.
        node.run_step(POLL_INTERVAL);
        let site_ids = node.bridge.get_site().iter_people().map(|enrolment| enrolment.person.id);
        for id in site_ids.filter(|id| !arrival_times.contains_key(id)).collect::<Vec<_>>() {
            if node.bridge.get_node_mut().get_person(id).unwrap().is_some() {
                arrival_times.insert(id, Instant::now());
            }
        }
    }
    let enrolments =
        node.events.iter().map(|event| (event.track.0 as usize, event.person.unwrap())).collect();
    NodeLog { enrolments, arrival_times }
}

fn main() {
    // No score reaches the threshold, so every sighting is an enrolment. Records have every cue.
    let model = footage::with_max_threshold(footage::get_trained_model());

    let broker = Mosquitto::start();
    let start = Instant::now() + Duration::from_secs(10);
    let logs: Vec<NodeLog> = std::thread::scope(|scope| {
        let (model, broker) = (&model, &broker);
        let spawn_node = |index| scope.spawn(move || run_node(index, model, broker, start));
        let threads: Vec<_> = (0..NODE_COUNT).map(spawn_node).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    let compute_latency = |&(sighting_index, id): &(usize, PersonId)| {
        let arrival_times: Option<Vec<_>> = logs.iter().map(|log| log.arrival_times.get(&id)).collect();
        Some(**arrival_times?.iter().max()? - get_sighting_time(start, sighting_index))
    };
    let mut latencies: Vec<_> =
        logs.iter().flat_map(|log| &log.enrolments).filter_map(compute_latency).collect();
    latencies.sort();
    let [median, p99, worst] =
        [50, 99, 100].map(|percentile| latencies[(latencies.len() - 1) * percentile / 100].as_millis());
    let lost_count = SIGHTING_COUNT - latencies.len();
    println!(
        "{NODE_COUNT} nodes, {SIGHTING_COUNT} sightings, one every {SIGHTING_INTERVAL:?}: {lost_count} lost"
    );
    println!("from enrolment to every node: median {median} ms, 99th percentile {p99} ms, worst {worst} ms");
    assert_eq!(lost_count, 0);
}
