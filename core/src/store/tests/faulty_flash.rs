//! A flash with injected power cuts, which panics where a physical chip would fault or lose data.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::store::{
    ERASED_BYTE, Flash, FlashError, FlashGeometry, FlashLayout, SimulatedFlash, WORD_BYTES, Word,
};

/// The state in which a power cut leaves the word or sector that was being changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tear {
    /// It has its old contents. A word is untouched; a sector must be erased again before it is programmed.
    Before,
    /// It reads as if the operation had completed.
    After,
    /// Some bits have changed.
    Partial,
    /// Reading it faults.
    Unreadable,
    /// A word reads as erased but rejects data; a sector keeps its label and otherwise reads as erased.
    FalseBlank,
    /// A word has random contents; each word of a sector has an independently chosen tear.
    Random,
}

impl Tear {
    pub const ALL: [Self; 6] =
        [Self::Before, Self::After, Self::Partial, Self::Unreadable, Self::FalseBlank, Self::Random];
}

#[derive(Clone, Copy, PartialEq)]
enum WordState {
    Erased,
    Programmed,
    Unreadable,
}

#[derive(Clone)]
pub struct FaultyFlash {
    inner: SimulatedFlash<Vec<u8>>,
    geometry: FlashGeometry,
    pub layout: FlashLayout,
    word_states: Vec<WordState>,
    /// For each sector that is erasing, its contents when the erase began.
    contents_before_erase: Vec<Option<Vec<u8>>>,
    is_partly_erased: Vec<bool>,
    /// A step programs a word, or begins or advances an erase.
    pub steps_until_cut: Option<u32>,
    pub tear: Tear,
    pub is_power_cut: bool,
    rng: ChaCha8Rng,
    /// Indexed by sector.
    pub erase_counts: Vec<u32>,
    pub program_count: usize,
}

impl FaultyFlash {
    pub fn new(image: Vec<u8>, geometry: FlashGeometry, layout: FlashLayout) -> Self {
        let sector_count = geometry.get_sector_count();
        Self {
            word_states: vec![WordState::Erased; image.len() / WORD_BYTES],
            inner: SimulatedFlash::new(image, geometry),
            geometry,
            layout,
            contents_before_erase: vec![None; sector_count],
            is_partly_erased: vec![false; sector_count],
            steps_until_cut: None,
            tear: Tear::Random,
            is_power_cut: false,
            rng: ChaCha8Rng::seed_from_u64(0),
            erase_counts: vec![0; sector_count],
            program_count: 0,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.inner.as_bytes()
    }

    pub fn make_unreadable(&mut self, address: usize) {
        self.word_states[address / WORD_BYTES] = WordState::Unreadable;
    }

    /// Cuts the power during the step that follows `step_count` more steps, leaving `tear`.
    pub fn schedule_cut(&mut self, step_count: u32, tear: Tear) {
        (self.steps_until_cut, self.tear) = (Some(step_count), tear);
    }

    /// Tears any erase in progress, and restores the power.
    pub fn cycle_power(&mut self) {
        self.is_power_cut = false;
        if self.contents_before_erase.iter().all(Option::is_none) {
            return;
        }
        let mut image = self.as_bytes().to_vec();
        for sector in 0..self.geometry.get_sector_count() {
            let Some(old_contents) = self.contents_before_erase[sector].take() else { continue };
            self.is_partly_erased[sector] = true;
            for (word_index, old_word) in old_contents.as_chunks().0.iter().enumerate() {
                let tear = match self.tear {
                    Tear::FalseBlank if word_index == 0 => Tear::Before,
                    Tear::FalseBlank => Tear::After,
                    Tear::Random => Tear::ALL[self.rng.random_range(0..Tear::ALL.len())],
                    tear => tear,
                };
                let address = sector * self.sector_bytes() + word_index * WORD_BYTES;
                if tear != Tear::Before {
                    self.word_states[address / WORD_BYTES] = WordState::Programmed;
                }
                let word = self.tear_word(tear, address, old_word, &[ERASED_BYTE; WORD_BYTES]);
                image[address..][..WORD_BYTES].copy_from_slice(&word);
            }
        }
        self.inner = SimulatedFlash::new(image, self.geometry);
    }

    fn tear_word(&mut self, tear: Tear, address: usize, old_word: &Word, new_word: &Word) -> Word {
        let noise: Word = self.rng.random();
        if tear == Tear::Unreadable {
            self.make_unreadable(address);
        }
        match tear {
            Tear::Before | Tear::FalseBlank => *old_word,
            Tear::After | Tear::Unreadable => *new_word,
            Tear::Partial => std::array::from_fn(|i| old_word[i] & noise[i] | new_word[i] & !noise[i]),
            Tear::Random => noise,
        }
    }

    /// Counts one step, and returns whether the power is cut during it.
    fn count_step(&mut self) -> bool {
        self.is_power_cut = self.steps_until_cut == Some(0);
        self.steps_until_cut = self.steps_until_cut.and_then(|step_count| step_count.checked_sub(1));
        self.is_power_cut
    }

    fn check_power(&self) -> Result<(), FlashError> {
        if self.is_power_cut { Err(FlashError::Failed) } else { Ok(()) }
    }
}

impl Flash for FaultyFlash {
    fn sector_bytes(&self) -> usize {
        self.inner.sector_bytes()
    }

    fn get_layout(&self) -> FlashLayout {
        self.layout
    }

    fn read(&self, address: usize, length: usize) -> Result<&[u8], FlashError> {
        let bytes = self.inner.read(address, length)?;
        let states = &self.word_states[address / WORD_BYTES..(address + length).div_ceil(WORD_BYTES)];
        assert!(!states.contains(&WordState::Unreadable), "bus fault near {address:#x}");
        Ok(bytes)
    }

    fn is_readable(&self, address: usize) -> bool {
        assert!(self.inner.read(address, WORD_BYTES).is_ok(), "probed {address:#x} in a busy bank");
        self.word_states[address / WORD_BYTES] != WordState::Unreadable
    }

    fn program(&mut self, address: usize, word: &Word) -> Result<(), FlashError> {
        self.check_power()?;
        let sector = address / self.sector_bytes();
        assert!(sector >= self.layout.first_model_sector, "programmed firmware sector {sector}");
        assert!(!self.is_partly_erased[sector], "programmed sector {sector} after an interrupted erase");
        assert!(
            self.inner.read(address, WORD_BYTES)? == [ERASED_BYTE; WORD_BYTES],
            "programmed {address:#x} twice"
        );
        self.program_count += 1;
        let mut tear = if self.count_step() { self.tear } else { Tear::After };
        if tear != Tear::Before
            && std::mem::replace(&mut self.word_states[address / WORD_BYTES], WordState::Programmed)
                != WordState::Erased
        {
            // The word read as erased but was not, and the chip reports no error.
            tear = if self.rng.random() { Tear::Unreadable } else { Tear::Random };
        }
        let word = self.tear_word(tear, address, &[ERASED_BYTE; WORD_BYTES], word);
        self.inner.program(address, &word)?;
        self.check_power()
    }

    fn begin_erase(&mut self, sector: usize) -> Result<(), FlashError> {
        self.check_power()?;
        assert!(sector >= self.layout.first_model_sector, "erased firmware sector {sector}");
        self.inner.begin_erase(sector)?;
        self.contents_before_erase[sector] =
            self.as_bytes().chunks(self.sector_bytes()).nth(sector).map(Vec::from);
        self.erase_counts[sector] += 1;
        self.count_step();
        self.check_power()
    }

    fn poll_erase(&mut self, sector: usize) -> Result<bool, FlashError> {
        self.check_power()?;
        let bank_start = sector - sector % self.geometry.sectors_per_bank;
        let mut bank_sectors = bank_start..bank_start + self.geometry.sectors_per_bank;
        let Some(sector) = bank_sectors.find(|&sector| self.contents_before_erase[sector].is_some()) else {
            return Ok(false);
        };
        self.count_step();
        self.check_power()?;
        let is_erasing = self.inner.poll_erase(sector)?;
        if !is_erasing {
            let sector_words = self.sector_bytes() / WORD_BYTES;
            self.word_states[sector * sector_words..][..sector_words].fill(WordState::Erased);
            self.contents_before_erase[sector] = None;
            self.is_partly_erased[sector] = false;
        }
        Ok(is_erasing)
    }
}
