//! Stores that are damaged, copied, moved or restored.

use std::fs;
use std::path::Path;

use passerby::device::{Client, KeyStore, NodeTarget};
use passerby::io::ModelFile;
use passerby_core::protocol::shared_memory::{FLASH_BYTES, FLASH_GEOMETRY};
use passerby_core::protocol::{Request, RequestError};
use passerby_core::store;
use passerby_tests::footage::create_record;
use passerby_tests::{NodeFixture, Sandbox};

/// The offset of the node's own store in the flash.
const MAIN_OFFSET: usize = 8 * FLASH_GEOMETRY.sector_bytes;

/// Creates the state directory `state`, with the people Ada and Bob.
fn create_state() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut client = NodeTarget::Host.connect(Some(&sandbox.get_path("state"))).unwrap();
    for (name, person_index) in [("Ada Lovelace", 50), ("Bob", 51)] {
        client.enrol_person(name, &create_record(person_index, &ModelFile::built_in())).unwrap();
    }
    sandbox
}

fn copy_directory(source: &Path, destination: &Path) {
    fs::create_dir(destination).unwrap();
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), destination.join(entry.file_name())).unwrap();
    }
}

#[test]
fn damaged_flash_is_reported_kept_and_recovered() {
    type Damage = fn(&mut Vec<u8>);
    let flip_name_bit: Damage = |flash| {
        let offset = flash.windows(8).position(|bytes| bytes == b"Lovelace").unwrap();
        flash[offset] ^= 1;
    };
    let cases: [(Damage, &str, usize); 8] = [
        (Vec::clear, "host", 0),
        (|flash| flash.fill(store::ERASED_BYTE), "host", 0),
        (|flash| flash.truncate(1_500_000), "host", 2),
        (|flash| flash.fill(0), "host", 0),
        (|flash| flash.fill(0), "qemu", 0),
        (|flash| flash[MAIN_OFFSET..][..4096].fill(0x5a), "host", 0),
        (flip_name_bit, "host", 1),
        (flip_name_bit, "qemu", 1),
    ];
    for (damage, node, expected_count) in cases {
        let sandbox = create_state();
        let run_command = |line| sandbox.run_command(&format!("{line} --state state --node {node}"));
        let flash_path = sandbox.get_path("state/flash.bin");
        let mut flash = fs::read(&flash_path).unwrap();
        damage(&mut flash);
        fs::write(&flash_path, &flash).unwrap();
        for line in ["gallery list", "gallery clear", "info"] {
            run_command(line).assert_failure(1, "store is damaged");
        }
        assert!(fs::read(&flash_path).unwrap() == flash);

        assert_eq!(run_command("recover").parse_json()["recovered"], true);
        assert_eq!(
            run_command("gallery list").parse_json()["people"].as_array().unwrap().len(),
            expected_count
        );
        assert_eq!(run_command("recover").parse_json()["recovered"], false);
    }
}

#[test]
fn board_with_a_damaged_store_responds_until_it_is_recovered_or_wiped() {
    for is_wipe in [false, true] {
        let fixture = NodeFixture::with_flash(vec![0; FLASH_BYTES], None);
        let mut client = Client::open_session(fixture.clone(), KeyStore::new_in_memory()).unwrap();
        let error = client.send_request(Request::Clear).unwrap_err();
        assert_eq!(error.downcast_ref(), Some(&RequestError::Store(store::Error::Damaged)));
        assert!(fixture.read_flash() == vec![0; FLASH_BYTES]);
        if is_wipe {
            fixture.reboot(None, true);
            client = fixture.connect();
        } else {
            client.recover_store().unwrap();
        }
        client.enrol_person("Ada", &create_record(50, &ModelFile::built_in())).unwrap();
        assert!(Client::open_session(fixture, KeyStore::new_in_memory()).is_err(), "the node must be paired");
    }
}

#[test]
fn copied_or_restored_state_takes_a_new_id_and_a_moved_one_does_not() {
    let sandbox = create_state();
    let read_state = |name| {
        let mut client = NodeTarget::Host.connect(Some(&sandbox.get_path(name))).unwrap();
        (client.get_status().unwrap().node, client.list_people().unwrap())
    };
    let (original_id, people) = read_state("state");
    fs::write(sandbox.get_path(format!("state/{original_id}.ledger")), "tombstones").unwrap();
    for name in ["copy", "backup"] {
        copy_directory(&sandbox.get_path("state"), &sandbox.get_path(name));
    }
    fs::rename(sandbox.get_path("state"), sandbox.get_path("moved")).unwrap();
    copy_directory(&sandbox.get_path("backup"), &sandbox.get_path("state"));

    let [copy_id, restored_id, moved_id] = ["copy", "state", "moved"].map(|name| {
        let state = read_state(name);
        assert!(state.1 == people && read_state(name) == state);
        assert_eq!(
            fs::read_to_string(sandbox.get_path(format!("{name}/{}.ledger", state.0))).unwrap(),
            "tombstones"
        );
        state.0
    });
    assert!(
        moved_id == original_id && copy_id != restored_id && ![copy_id, restored_id].contains(&original_id)
    );
}
