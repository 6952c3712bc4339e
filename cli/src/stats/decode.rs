//! Turns a file into 8-bit pixels, by its content and with no colour management.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::kernels::Layout;

/// The most pixels in one image: 16,384 squared.
const MAX_PIXELS: u64 = 1 << 28;
/// What such an image takes with four 32-bit channels. It limits a JPEG file's size too.
const MAX_BYTES: u64 = MAX_PIXELS * 16;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// An image's pixels, interleaved, in no particular shape.
#[derive(Debug)]
pub struct Pixels {
    /// The channels of each pixel.
    pub layout: Layout,
    /// One for each channel of each pixel.
    pub bytes: Vec<u8>,
}

/// Decodes a file's first image.
///
/// # Errors
/// If it is unreadable, of no supported format, damaged, truncated or too large.
pub fn decode(path: &Path) -> Result<Pixels> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
    let start = file.fill_buf()?;
    if start.is_empty() {
        return Err("the file is empty".into());
    }
    match image::guess_format(start) {
        Ok(ImageFormat::Jpeg) => decode_jpeg(file),
        Ok(format) if format.reading_enabled() => {
            decode_other(ImageReader::with_format(file, format))
        }
        _ => Err("the content is not PNG, JPEG, WebP, BMP or TIFF".into()),
    }
}

/// The `image` crate accepts a JPEG that is cut short, so this calls its decoder directly.
fn decode_jpeg(mut file: BufReader<File>) -> Result<Pixels> {
    if file.get_ref().metadata()?.len() > MAX_BYTES {
        return Err(format!("the file is larger than the limit of {MAX_BYTES} bytes").into());
    }
    let mut data = Vec::new();
    file.read_to_end(&mut data)?;

    // Headers are read leniently, since stray bytes between them do no harm. Pixels are not.
    let lenient = DecoderOptions::default().set_strict_mode(false);
    let lenient = lenient.set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&data), lenient);
    let damaged = |error| format!("the JPEG is damaged, truncated or unsupported: {error}");
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().ok_or("the JPEG has no frame")?;
    check_size(width as u64, height as u64)?;
    let (layout, colours) = match decoder.input_colorspace() {
        Some(ColorSpace::Luma) => (Layout::Grey, ColorSpace::Luma),
        _ => (Layout::Rgb, ColorSpace::RGB),
    };
    decoder.set_options(lenient.set_strict_mode(true).jpeg_set_out_colorspace(colours));
    Ok(Pixels { layout, bytes: decoder.decode().map_err(damaged)? })
}

fn decode_other(mut reader: ImageReader<BufReader<File>>) -> Result<Pixels> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(2 * MAX_BYTES);
    reader.limits(limits);
    let decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width.into(), height.into())?;
    // The common layouts go to the device as they are: converting would cost more than counting.
    let (layout, bytes) = match DynamicImage::from_decoder(decoder)? {
        DynamicImage::ImageRgba8(image) => (Layout::Rgba, image.into_raw()),
        image if image.color().has_color() => (Layout::Rgb, image.into_rgb8().into_raw()),
        image => (Layout::Grey, image.into_luma8().into_raw()),
    };
    Ok(Pixels { layout, bytes })
}

fn check_size(width: u64, height: u64) -> Result<()> {
    if width * height > MAX_PIXELS {
        return Err(format!("{width} x {height} is past the limit of {MAX_PIXELS} pixels").into());
    }
    Ok(())
}
