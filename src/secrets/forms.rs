//! The encodings in which a key turns up in requests, responses and logs.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What JavaScript's `encodeURIComponent` escapes.
const COMPONENT_RESERVED: &AsciiSet =
    &URL_RESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')');

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Raw,
    Json,
    /// JSON with `\/`, as PHP writes it.
    JsonSlashes,
    Url,
    UrlComponent,
    /// With `/` left alone, as Python's `quote` writes it.
    UrlPath,
    Form,
    Hex,
    UpperHex,
    /// Inside a longer base64 text, `offset` bytes into a group of three.
    Base64 {
        offset: usize,
        url_safe: bool,
    },
}

impl Encoding {
    pub fn all() -> impl Iterator<Item = Self> {
        use Encoding::*;
        let base64 =
            (0..3).flat_map(|offset| [false, true].map(|url_safe| Base64 { offset, url_safe }));
        [Raw, Json, JsonSlashes, Url, UrlComponent, UrlPath, Form, Hex, UpperHex]
            .into_iter()
            .chain(base64)
    }

    pub fn encode(self, value: &str) -> String {
        match self {
            Self::Raw => value.to_owned(),
            Self::Json => {
                let quoted = serde_json::Value::from(value).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Self::JsonSlashes => Self::Json.encode(value).replace('/', "\\/"),
            Self::Url => utf8_percent_encode(value, URL_RESERVED).to_string(),
            Self::UrlComponent => utf8_percent_encode(value, COMPONENT_RESERVED).to_string(),
            Self::UrlPath => Self::Url.encode(value).replace("%2F", "/"),
            Self::Form => url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
            Self::Hex => hex::encode(value),
            Self::UpperHex => hex::encode_upper(value),
            Self::Base64 { offset, url_safe } => {
                let padded = [&[0, 0][..offset], value.as_bytes()].concat();
                let text = if url_safe { URL_SAFE_NO_PAD } else { STANDARD_NO_PAD }.encode(&padded);
                // The characters at either end also hold bits of the neighbouring bytes.
                let whole = (offset * 8).div_ceil(6)..padded.len() * 8 / 6;
                text.get(whole).unwrap_or_default().to_owned()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_base64_form_is_found_wherever_the_value_sits(
            before in ".{0,7}", value in ".{4,40}", after in ".{0,7}",
        ) {
            let form = Encoding::Base64 { offset: before.len() % 3, url_safe: false }.encode(&value);
            prop_assert!(form.len() >= value.len());
            let text = STANDARD_NO_PAD.encode([before, value, after].concat());
            prop_assert!(text.contains(&form));
        }
    }
}
