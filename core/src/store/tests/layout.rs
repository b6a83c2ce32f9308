//! Partition tables: validation, isolation of the regions, and other chips.

use super::simulation::Simulation;
use super::*;

#[test]
fn scratch_erase_restores_previous_image() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.enrol_id(1, Some("Ada")).unwrap();
    fixture.load_model(b"model").unwrap();
    let expected_image = fixture.flash.as_bytes().to_vec();
    fixture.region = SMALL_SCRATCH;
    fixture.reboot_node();
    (0..20).for_each(|id| _ = fixture.enrol_id(id, None).unwrap());

    let mut erase_scratch = || {
        let mut eraser = RegionEraser::new();
        eraser.begin_erase(SMALL_SCRATCH);
        while eraser.poll_erase(&mut fixture.flash).unwrap() {}
        assert!(fixture.flash.as_bytes() == expected_image);
        fixture.flash.erase_counts.clone()
    };
    assert_eq!(erase_scratch(), erase_scratch(), "blank sectors were erased again");
}

#[test]
fn small_regions_have_maximum_capacities() {
    for region in [SMALL_MAIN, SMALL_SCRATCH] {
        assert!(region.is_valid(SMALL_SECTOR_BYTES));
        assert!(!Region { event_capacity: region.event_capacity + 1, ..region }.is_valid(SMALL_SECTOR_BYTES));
    }
}

#[test]
fn invalid_sector_sizes_are_rejected() {
    for sector_bytes in [0, 1, 64 * 1024, 128 * 1024 + 1, 256 * 1024, usize::MAX - 31] {
        assert!(!FlashLayout::DEFAULT.is_valid(sector_bytes), "{sector_bytes}");
    }
}

#[test]
fn invalid_layout_fails_mount_without_writing() {
    let with_main = |main| FlashLayout { main, ..SMALL_LAYOUT };
    let layouts = [
        FlashLayout::DEFAULT,
        FlashLayout { first_model_sector: 3, ..SMALL_LAYOUT },
        FlashLayout { first_model_sector: 14, ..SMALL_LAYOUT },
        FlashLayout { first_model_sector: SECTOR_COUNT, ..SMALL_LAYOUT },
        FlashLayout { first_model_sector: usize::MAX, ..SMALL_LAYOUT },
        FlashLayout { scratch: Region { gallery_bytes: 4 << 10, ..SMALL_SCRATCH }, ..SMALL_LAYOUT },
        with_main(Region { first_sector: 7, ..SMALL_MAIN }),
        with_main(Region { first_sector: 9, ..SMALL_MAIN }),
        with_main(Region { first_sector: usize::MAX, ..SMALL_MAIN }),
        with_main(Region { sector_count: 0, ..SMALL_MAIN }),
        with_main(Region { sector_count: usize::MAX, ..SMALL_MAIN }),
        with_main(Region { person_capacity: usize::MAX, ..SMALL_MAIN }),
        with_main(Region { gallery_bytes: usize::MAX, ..SMALL_MAIN }),
        with_main(Region { event_capacity: 0, ..SMALL_MAIN }),
        with_main(Region { camera_capacity: usize::MAX, ..SMALL_MAIN }),
    ];
    for layout in layouts {
        let StoreFixture { mut store, mut slots, clock, .. } = StoreFixture::new_small(SMALL_MAIN);
        let mut flash = FaultyFlash::new(vec![ERASED_BYTE; SMALL_FLASH_BYTES], SMALL_GEOMETRY, layout);
        assert_eq!(slots.mount(&flash), Err(Error::InvalidLayout), "{layout:?}");
        assert_eq!(store.mount(&mut flash, layout.main, clock), Err(Error::InvalidLayout), "{layout:?}");
        assert_eq!(store.poll(&mut flash, clock), Err(Error::Unmounted));
        assert_eq!(slots.begin_update(&mut flash, 1), Err(Error::Unmounted));
        assert_eq!(flash.program_count, 0);
    }
}

#[test]
fn single_bank_chip_with_custom_layout_survives_random_cuts() {
    let geometry = FlashGeometry { sector_bytes: 8192, sectors_per_bank: 11, bank_count: 1 };
    let layout = FlashLayout {
        first_model_sector: 1,
        main: Region { first_sector: 3, sector_count: 5, ..SMALL_MAIN },
        scratch: Region { first_sector: 8, sector_count: 3, ..SMALL_SCRATCH },
    };
    for region in [layout.main, layout.scratch] {
        let mut simulation = Simulation::new(StoreFixture::new(geometry, layout, region), 0);
        simulation.run_with_random_cuts(200, 2);
        for (sector, &erase_count) in simulation.fixture.flash.erase_counts.iter().enumerate() {
            let is_used = (1..3).contains(&sector) || region.get_sectors().contains(&sector);
            assert_eq!(erase_count > 0, is_used, "sector {sector}");
        }
    }
}
