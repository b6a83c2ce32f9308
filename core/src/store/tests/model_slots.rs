//! Staging and committing models.

use super::*;

#[test]
fn maximum_size_model_loads_in_chunks_of_any_size() {
    let mut fixture = StoreFixture::new_full_size(FULL_MAIN);
    assert_eq!(fixture.slots.begin_update(&mut fixture.flash, MAX_MODEL_BYTES + 1), Err(Error::TooLarge));
    for chunk_length in [1, 33, 1024] {
        let model: Vec<u8> = (0..MAX_MODEL_BYTES).map(|index| (index % 251 + chunk_length) as u8).collect();
        fixture.stage_model(&model, chunk_length).unwrap();
        fixture.slots.commit_update(&mut fixture.flash).unwrap();
        fixture.reboot_node();
        assert!(fixture.slots.get_active_model(&fixture.flash) == Ok(Some(&model)));
    }
}

#[test]
fn staged_model_does_not_replace_active_model() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.load_model(b"active").unwrap();
    fixture.stage_model(b"staged", 4).unwrap();
    assert_eq!(fixture.slots.get_staged_model(&fixture.flash), Ok(&b"staged"[..]));
    fixture.reboot_node();
    assert_eq!(fixture.slots.commit_update(&mut fixture.flash), Err(Error::OutOfOrder));
    assert_eq!(fixture.slots.get_active_model(&fixture.flash), Ok(Some(&b"active"[..])));
}

#[test]
fn chunks_must_be_contiguous_and_complete() {
    let StoreFixture { mut slots, mut flash, .. } = StoreFixture::new_small(SMALL_MAIN);
    slots.begin_update(&mut flash, 4).unwrap();
    assert_eq!(slots.write_chunk(&mut flash, 0, b"ab"), Err(Error::Busy));
    while slots.poll_erase(&mut flash).unwrap() {}
    slots.write_chunk(&mut flash, 0, b"ab").unwrap();
    for (offset, chunk) in [(0, &b"ab"[..]), (usize::MAX, b"c"), (2, b"cde")] {
        assert_eq!(slots.write_chunk(&mut flash, offset, chunk), Err(Error::OutOfOrder));
    }
    assert_eq!(slots.commit_update(&mut flash), Err(Error::OutOfOrder));
    slots.write_chunk(&mut flash, 2, b"cd").unwrap();
    assert_eq!(slots.get_staged_model(&flash), Ok(&b"abcd"[..]));
}

#[test]
fn corrupt_model_is_reported_until_discarded() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.load_model(b"old").unwrap();
    fixture.load_model(b"new").unwrap();
    fixture.flash.make_unreadable(3 * SMALL_SECTOR_BYTES + WORD_BYTES);
    assert_eq!(fixture.try_reboot_node(), Err(Error::Damaged));
    fixture.retry_while_busy(|StoreFixture { slots, flash, .. }| slots.discard_damaged_model(flash)).unwrap();
    fixture.reboot_node();
    assert_eq!(fixture.slots.get_active_model(&fixture.flash), Ok(None));
}
