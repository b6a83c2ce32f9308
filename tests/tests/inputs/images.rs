//! Decoding still images. `samples/` has [`create_test_image`] in formats that the `image` crate cannot write.

use std::fs;
use std::io::Cursor;

use image::{DynamicImage, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use passerby::media::still::{MAX_FILE_BYTES, read_image};

use crate::fixtures::{TestDirectory, assert_contains, decode_tracks, format_error};

/// Returns a 16×32 image with a red top half and a blue bottom half.
fn create_test_image() -> RgbImage {
    RgbImage::from_fn(16, 32, |_, y| Rgb(if y < 16 { [200, 40, 40] } else { [40, 80, 200] }))
}

fn encode_image(image: impl Into<DynamicImage>, extension: &str) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, ImageFormat::from_extension(extension).unwrap()).unwrap();
    bytes.into_inner()
}

/// Returns the file name and the bytes of the test image in every format.
fn encode_all_formats() -> Vec<(String, Vec<u8>)> {
    let extensions = ["png", "PNG", "jpg", "JPEG", "Bmp", "gif", "tif", "webp", "ppm"];
    let mut variants: Vec<_> = extensions
        .map(|extension| (format!("plain.{extension}"), encode_image(create_test_image(), extension)))
        .into();
    let image = DynamicImage::from(create_test_image());
    variants.push(("16-bit.png".into(), encode_image(image.to_rgb16(), "png")));
    variants.push(("16-bit.tiff".into(), encode_image(image.to_rgba16(), "tif")));
    variants.push(("opaque.png".into(), encode_image(image.to_rgba8(), "png")));
    variants.push(("misnamed.jpg".into(), encode_image(image, "png")));
    for sample in
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inputs/samples")).unwrap().flatten()
    {
        variants.push((sample.file_name().into_string().unwrap(), fs::read(sample.path()).unwrap()));
    }
    variants
}

#[test]
fn all_supported_formats_decode_to_the_same_image() {
    for (name, bytes) in encode_all_formats() {
        let directory = TestDirectory::new();
        directory.write_file(format!("cam/ann/{name}"), bytes);
        let image = &decode_tracks(&directory.open_dataset(""))[0].1[0];
        assert_eq!(image.dimensions(), (16, 32), "{name}");
        let max_error =
            image.iter().zip(create_test_image().iter()).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
        assert!(
            max_error <= if name.to_lowercase().contains(".jp") { 4 } else { 0 },
            "{name} is off by {max_error}"
        );
    }
}

#[test]
fn greyscale_is_converted_and_alpha_is_composited_over_white() {
    let directory = TestDirectory::new();
    let decode_png = |bytes| read_image(&directory.write_file("1.png", bytes)).unwrap().into_raw();
    assert_eq!(
        decode_png(encode_image(image::ImageBuffer::from_pixel(1, 1, image::Luma([0x5A5Au16])), "png")),
        [0x5A; 3]
    );
    let alpha_ramp = RgbaImage::from_fn(3, 1, |x, _| Rgba([0, 55, 255, [0, 51, 255][x as usize]]));
    assert_eq!(decode_png(encode_image(alpha_ramp, "png")), [255, 255, 255, 204, 215, 255, 0, 55, 255]);
}

#[test]
fn truncated_image_is_an_error_or_decodes_unchanged() {
    let directory = TestDirectory::new();
    for (name, bytes) in encode_all_formats() {
        let expected = read_image(&directory.write_file(&name, &bytes)).unwrap();
        for length in (0..bytes.len()).step_by(7).chain([bytes.len() - 1]) {
            match read_image(&directory.write_file(&name, &bytes[..length])) {
                Ok(image) => assert!(image == expected, "{name} changed when truncated to {length} bytes"),
                error => assert_contains(&format_error(error), &[&name]),
            }
        }
    }
}

#[test]
fn invalid_image_in_a_track_is_an_error_with_its_path() {
    let jpeg = encode_image(create_test_image(), "jpg");
    let truncated = &jpeg[..jpeg.len() - 9];
    let cases = [
        ("2.png", &[][..], "empty"),
        ("2.jpg", truncated, "cut off"),
        ("2.heic", b"\0\0\0\x18ftypheic", "not in PNG"),
    ];
    for (name, bytes, cause) in cases {
        let directory = TestDirectory::with_images(["cam/ann/1.png"]);
        directory.write_file(format!("cam/ann/{name}"), bytes);
        assert_contains(
            &format_error(directory.open_dataset("").tracks[0].read_crops()),
            &["ann", name, cause],
        );
    }
}

#[test]
fn crops_may_have_any_size_and_aspect_ratio() {
    let directory = TestDirectory::new();
    for (index, (width, height)) in
        [(1, 1), (90, 7), (3, 200), (1000, 20), (320, 240)].into_iter().enumerate()
    {
        directory.write_image(
            format!("cam/ann/{index}.png"),
            &RgbImage::from_pixel(width, height, Rgb([255, 0, 0])),
        );
    }
    let crops = directory.open_dataset("").tracks[0].read_crops().unwrap();
    assert_eq!(crops.len(), 5);
    assert!(crops.iter().flat_map(|crop| crop.colour.as_flattened()).all(|pixel| pixel.0 == 0xF800));
}

#[test]
fn oversized_image_is_downscaled_by_averaging() {
    let directory = TestDirectory::new();
    directory.write_image("cam/ann.png", &RgbImage::from_fn(512, 1024, |x, _| Rgb([200 * (x % 2) as u8; 3])));
    assert_eq!(
        decode_tracks(&directory.open_dataset(""))[0].1,
        [RgbImage::from_pixel(64, 128, Rgb([100; 3]))]
    );
}

#[test]
fn image_over_a_limit_is_rejected_before_decoding() {
    let directory = TestDirectory::new();
    for header in ["P6 16385 1 255\n", "P6 16000 16000 255\n"] {
        assert_contains(
            &format_error(read_image(&directory.write_file("big.ppm", header))),
            &["big.ppm", "16384 pixels", "512 MiB"],
        );
    }
    fs::File::create(directory.prepare_path("long.png")).unwrap().set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
    assert_contains(
        &format_error(read_image(&directory.prepare_path("long.png"))),
        &["long.png", "limit is 256.00 MiB"],
    );
}
