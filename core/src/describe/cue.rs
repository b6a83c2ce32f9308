//! The [`Cue`] enumeration, and the array that it indexes.

use core::ops::{Index, IndexMut};

use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::table::with_cue_table;

macro_rules! define_cue {
    ($($(#[$doc:meta])* $cue:ident { $name:ident: $($types:tt)+ })+) => {
        /// One method of describing and comparing people.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Cue {
            $($(#[$doc])* $cue,)+
        }

        impl Cue {
            /// The number of cues.
            pub const COUNT: usize = [$(Self::$cue),+].len();
            /// Every cue, in the order in which records and model files store them.
            pub const ALL: [Self; Self::COUNT] = [$(Self::$cue),+];

            /// The name of the cue in JSON output and in reports.
            pub const fn get_name(self) -> &'static str {
                match self {
                    $(Self::$cue => stringify!($name),)+
                }
            }

            /// Sums `term` over all cues. Unlike a loop, it is also unrolled when optimising for size.
            #[inline(always)]
            pub(crate) fn sum_terms(term: impl Fn(Self) -> i64) -> i64 {
                0 $(+ term(Self::$cue))+
            }
        }
    };
}
with_cue_table!(define_cue);

/// One value for each [`Cue`], stored in the order of [`Cue::ALL`].
///
/// ```
/// use passerby_core::describe::{Cue, Cues};
///
/// let cues = Cues::only(Cue::Signature).with(Cue::Dvr, true);
/// assert!(!cues[Cue::Spatiogram]);
/// assert!(cues.iter_enabled().map(Cue::get_name).eq(["signature", "dvr"]));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(transparent)]
pub struct Cues<T>(pub(crate) [T; Cue::COUNT]);

impl<T> Cues<T> {
    /// Calls `get_value` for each cue, in the order of [`Cue::ALL`].
    pub fn from_fn(get_value: impl FnMut(Cue) -> T) -> Self {
        Self(Cue::ALL.map(get_value))
    }

    /// Applies `convert` to each value, in the order of [`Cue::ALL`].
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Cues<U> {
        Cues(self.0.map(convert))
    }
}

impl<T: Copy> Cues<T> {
    /// The same `value` for every cue.
    pub const fn splat(value: T) -> Self {
        Self([value; _])
    }

    /// A copy in which `cue` has `value`.
    #[must_use]
    pub const fn with(mut self, cue: Cue, value: T) -> Self {
        self.0[cue as usize] = value;
        self
    }

    /// Each cue with its value.
    pub fn iter(self) -> impl Iterator<Item = (Cue, T)> {
        Cue::ALL.into_iter().zip(self.0)
    }
}

impl Cues<bool> {
    /// Enables `cue` and no other.
    pub const fn only(cue: Cue) -> Self {
        Self::splat(false).with(cue, true)
    }

    /// The cues whose value is `true`.
    pub fn iter_enabled(self) -> impl Iterator<Item = Cue> {
        Cue::ALL.into_iter().filter(move |&cue| self[cue])
    }
}

impl<T> Index<Cue> for Cues<T> {
    type Output = T;

    #[inline]
    fn index(&self, cue: Cue) -> &T {
        &self.0[cue as usize]
    }
}

impl<T> IndexMut<Cue> for Cues<T> {
    #[inline]
    fn index_mut(&mut self, cue: Cue) -> &mut T {
        &mut self.0[cue as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_byte_order_match_the_released_formats() {
        assert_eq!(Cue::ALL.map(Cue::get_name), ["signature", "spatiogram", "dvr"]);
        let mut values = Cues::splat(1u8).with(Cue::Spatiogram, 2);
        values[Cue::Dvr] = 3;
        assert_eq!(values.as_bytes(), [1, 2, 3]);
        assert_eq!(Cues::from_fn(|cue| values[cue]), values);
        assert!(values.iter().eq([(Cue::Signature, 1), (Cue::Spatiogram, 2), (Cue::Dvr, 3)]));
    }
}
