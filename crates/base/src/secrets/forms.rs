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
    /// JSON with `\u002B` for `+`, as .NET writes it.
    JsonDotNet,
    /// JSON with `\u003d` for `=`, as Gson writes it.
    JsonGson,
    /// JSON with `\u0026` for `&`, as Go and Rails write it.
    JsonGo,
    Url,
    /// With `%2f` for `%2F`.
    UrlLowerCase,
    /// In a URL that is itself a parameter, as in a redirect to a login page.
    UrlTwice,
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
        let json = [Json, JsonSlashes, JsonDotNet, JsonGson, JsonGo];
        let url = [Url, UrlLowerCase, UrlTwice, UrlComponent, UrlPath, Form];
        [Raw].into_iter().chain(json).chain(url).chain([Hex, UpperHex]).chain(base64)
    }

    pub fn encode(self, value: &str) -> String {
        match self {
            Self::Raw => value.to_owned(),
            Self::Json => {
                let quoted = serde_json::Value::from(value).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Self::JsonSlashes => Self::Json.encode(value).replace('/', "\\/"),
            Self::JsonDotNet => json_with(value, "<>&'\"+`", |code| format!("\\u{code:04X}")),
            Self::JsonGson => json_with(value, "<>&'=", |code| format!("\\u{code:04x}")),
            Self::JsonGo => json_with(value, "<>&", |code| format!("\\u{code:04x}")),
            Self::Url => utf8_percent_encode(value, URL_RESERVED).to_string(),
            Self::UrlLowerCase => utf8_percent_encode(value, URL_RESERVED)
                .map(|part| if part.starts_with('%') { part.to_lowercase() } else { part.into() })
                .collect(),
            Self::UrlTwice => Self::Url.encode(&Self::Url.encode(value)),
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

fn json_with(value: &str, escaped: &str, escape: fn(u32) -> String) -> String {
    let encode = |character: char| match escaped.contains(character) {
        true => escape(character.into()),
        false => Encoding::Json.encode(&character.to_string()),
    };
    value.chars().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_common_way_to_escape_a_key_is_known() {
        let forms: Vec<_> = Encoding::all().map(|form| form.encode("A/b+C&d=")).collect();
        for written in [
            r"A\/b+C&d=",
            r"A/b\u002BC\u0026d=",
            r"A/b+C\u0026d\u003d",
            r"A/b+C\u0026d=",
            "A%2Fb%2BC%26d%3D",
            "A%2fb%2bC%26d%3d",
            "A%252Fb%252BC%2526d%253D",
        ] {
            assert!(forms.iter().any(|form| form == written), "{written}");
        }
    }

    proptest! {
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
