//! Reference implementations of both papers in `f64`, which bound the integer core's error. They share no
//! code and no constant with the core: they follow the papers, and `docs/papers.md` where those leave a choice.

pub mod dvr;
pub mod spatiogram;
