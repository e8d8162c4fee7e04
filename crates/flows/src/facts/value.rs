//! The values of facts, and their conversion to and from the cells of a log.

use std::borrow::Cow;
use std::fmt::Write;

use compact_str::{CompactString, ToCompactString};
use flowwarden_common::text::{escape_unprintable, is_missing};
use flowwarden_common::time::{MAX_TIMESTAMP, Micros};

use crate::Addr;

/// The maximum length of a fact's text. It holds the longest DNS name, and the longest list.
pub const MAX_FACT_TEXT_BYTES: usize = 1024;

/// The type of a column of facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactType {
    /// An unsigned integer.
    Count,
    /// A duration.
    Seconds,
    /// Printable ASCII.
    Text,
}

/// The value of one fact.
#[derive(Clone, Debug, PartialEq)]
pub enum FactValue<'a> {
    /// An unsigned integer.
    Count(u64),
    /// A duration.
    Seconds(Micros),
    /// Text that is not empty.
    Text(Cow<'a, str>),
}

/// A type that a field of facts can have.
pub(super) trait Fact: Sized {
    const TYPE: FactType;
    /// Whether the type cannot represent a missing value.
    const IS_REQUIRED: bool = true;

    fn to_value(&self) -> Option<FactValue<'_>>;

    /// `None` if `value` has another type or is invalid.
    fn from_value(value: FactValue) -> Option<Self>;
}

impl<T: Fact> Fact for Option<T> {
    const TYPE: FactType = T::TYPE;
    const IS_REQUIRED: bool = false;

    fn to_value(&self) -> Option<FactValue<'_>> {
        self.as_ref()?.to_value()
    }

    fn from_value(value: FactValue) -> Option<Self> {
        T::from_value(value).map(Some)
    }
}

impl Fact for u32 {
    const TYPE: FactType = FactType::Count;

    fn to_value(&self) -> Option<FactValue<'_>> {
        Some(FactValue::Count((*self).into()))
    }

    fn from_value(value: FactValue) -> Option<Self> {
        let FactValue::Count(count) = value else { return None };
        Some(count.try_into().unwrap_or(Self::MAX))
    }
}

impl Fact for Micros {
    const TYPE: FactType = FactType::Seconds;

    fn to_value(&self) -> Option<FactValue<'_>> {
        Some(FactValue::Seconds(*self))
    }

    fn from_value(value: FactValue) -> Option<Self> {
        let FactValue::Seconds(duration) = value else { return None };
        Some(duration.clamp(0, MAX_TIMESTAMP))
    }
}

impl Fact for CompactString {
    const TYPE: FactType = FactType::Text;
    const IS_REQUIRED: bool = false;

    fn to_value(&self) -> Option<FactValue<'_>> {
        (!self.is_empty()).then(|| FactValue::Text(self.as_str().into()))
    }

    fn from_value(value: FactValue) -> Option<Self> {
        let FactValue::Text(text) = value else { return None };
        Some(to_fact_text(text.as_bytes(), MAX_FACT_TEXT_BYTES))
    }
}

impl Fact for Addr {
    const TYPE: FactType = FactType::Text;

    fn to_value(&self) -> Option<FactValue<'_>> {
        Some(FactValue::Text(self.to_string().into()))
    }

    fn from_value(value: FactValue) -> Option<Self> {
        let FactValue::Text(text) = value else { return None };
        text.parse().ok()
    }
}

/// Converts bytes from the network to at most `max_length` printable characters that every log format reads back
/// unchanged: a first character that would mark a missing value or start a formula is escaped too.
pub(crate) fn to_fact_text(bytes: &[u8], max_length: usize) -> CompactString {
    let bytes = bytes.trim_ascii();
    let escaped = escape_unprintable(&bytes[..bytes.len().min(max_length)]);
    let text = escaped[..escaped.len().min(max_length)].trim_ascii_end();
    match text.as_bytes() {
        [first, ..] if b"=+-@".contains(first) || (text.len() <= 7 && is_missing(text)) => {
            to_fact_text(format!("\\x{first:02x}{}", &text[1..]).as_bytes(), max_length)
        }
        _ => text.into(),
    }
}

/// Appends `item` to a comma-separated list, unless it is there or the list would exceed `max_length`.
pub(crate) fn add_to_list(list: &mut CompactString, item: impl std::fmt::Display, max_length: usize) {
    let item = item.to_compact_string();
    if !item.is_empty() && list.len() + item.len() < max_length && list.split(',').all(|known| known != item) {
        let separator = if list.is_empty() { "" } else { "," };
        _ = write!(list, "{separator}{item}");
    }
}

/// Defines an enum whose variants are written by name.
macro_rules! define_named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            /// Every variant, in declaration order.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name in a log.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            /// The variant with this name.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }

        impl $crate::facts::value::Fact for $name {
            const TYPE: $crate::facts::FactType = $crate::facts::FactType::Text;

            fn to_value(&self) -> Option<$crate::facts::FactValue<'_>> {
                Some($crate::facts::FactValue::Text(self.name().into()))
            }

            fn from_value(value: $crate::facts::FactValue) -> Option<Self> {
                let $crate::facts::FactValue::Text(text) = value else { return None };
                Self::from_name(&text)
            }
        }
    };
}
pub(super) use define_named_enum;
