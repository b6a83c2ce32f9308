//! The build script's selection of the packed kernels.

#[expect(dead_code, reason = "only Cargo calls the build script's `main`")]
#[path = "../build.rs"]
mod build_script;

#[test]
fn packed_kernels_are_selected_exactly_on_cortex_m_with_dsp() {
    const ARMV8M: &str = "thumbv8m.main-none-eabihf";
    for (target, rust_flags, expected) in [
        ("thumbv7em-none-eabihf", "", true),
        ("thumbv7m-none-eabi", "", false),
        (ARMV8M, "", false),
        (ARMV8M, "-C target-cpu=cortex-m33", true),
        (ARMV8M, "-Ctarget-cpu=cortex-m55", true),
        (ARMV8M, "-Ctarget-feature=+dsp", true),
        (ARMV8M, "-Ctarget-cpu=cortex-m33 -Ctarget-feature=-dsp", false),
        ("thumbv8m.base-none-eabi", "-Ctarget-cpu=cortex-m23", false),
        ("riscv32imac-unknown-none-elf", "", false),
    ] {
        let has_dsp = build_script::has_dsp_extension(target, rust_flags.split_whitespace()).unwrap();
        assert_eq!(has_dsp, expected, "{target} {rust_flags}");
    }
}
