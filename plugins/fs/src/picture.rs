//! Images, scaled down to what clients accept.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult};
use mitten_sdk::workspace::File;
use mitten_sdk::{Error, Media, Result};

use crate::{read, text};

const MAX_SIDE: u32 = 2000;
/// In base64 this stays under the 5 MB that model APIs take.
const MAX_BYTES: usize = 3_500_000;

/// The format of an image that starts with these bytes.
pub(crate) fn format(start: &[u8]) -> Option<ImageFormat> {
    // Text can begin with "GIF89a" too.
    image::guess_format(start).ok().filter(|format| format.reading_enabled() && text::is_binary(start))
}

/// A few words about the image, and the image.
pub(crate) fn view(file: &File, format: ImageFormat) -> Result<(String, Media)> {
    fit(read::whole(file, 64, "viewed")?, format)
        .map_err(|error| Error::new(format!("{} cannot be shown as an image: {error}", file.info().path)))
}

fn fit(bytes: Vec<u8>, format: ImageFormat) -> ImageResult<(String, Media)> {
    let reader = || ImageReader::with_format(Cursor::new(&bytes), format);
    let mut decoder = reader().into_decoder()?;
    let ((width, height), orientation) = (decoder.dimensions(), decoder.orientation()?);
    drop(decoder);
    // A damaged image can make a model's API refuse the whole conversation, so each is decoded.
    let mut image = reader().decode()?;
    let about = format!("image, {width}x{height}");
    if width.max(height) <= MAX_SIDE && bytes.len() <= MAX_BYTES {
        return Ok((about, Media { mime_type: format.to_mime_type().into(), bytes }));
    }
    let mut side = width.max(height).min(MAX_SIDE);
    image = image.thumbnail(side, side);
    image.apply_orientation(orientation);
    let mut media = encode(&image, format != ImageFormat::Jpeg)?;
    while media.bytes.len() > MAX_BYTES {
        image = image.thumbnail(side, side);
        media = encode(&image, false)?;
        side = side * 3 / 4;
    }
    Ok((format!("{about}, shown at {}x{}", image.width(), image.height()), media))
}

fn encode(image: &DynamicImage, lossless: bool) -> ImageResult<Media> {
    let mut bytes = Vec::new();
    if lossless {
        image.to_rgba8().write_with_encoder(PngEncoder::new(&mut bytes))?;
    } else {
        JpegEncoder::new_with_quality(&mut bytes, 85).encode_image(&image.to_rgb8())?;
    }
    Ok(Media { mime_type: if lossless { "image/png" } else { "image/jpeg" }.into(), bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_image_is_scaled_and_a_damaged_one_refused() {
        let png = encode(&DynamicImage::new_luma8(4000, 10), true).unwrap().bytes;
        let (about, media) = fit(png.clone(), ImageFormat::Png).unwrap();
        assert_eq!(about, "image, 4000x10, shown at 2000x5");
        assert_eq!(image::load_from_memory(&media.bytes).unwrap().width(), 2000);
        assert!(fit(png[..png.len() / 2].to_vec(), ImageFormat::Png).is_err());
    }
}
