//! SIMD vectors of the widest instruction set that the processor supports, selected at run time.

#![allow(unsafe_code)]

use std::ops::{Add, Mul, Sub};
use std::sync::LazyLock;

use pulp::{Arch, Simd};

/// Returns the instruction set in use. `FLOWWARDEN_VECTORS=avx2` or `none` selects a narrower one, for tests and
/// benchmarks.
#[inline]
pub(crate) fn get_arch() -> Arch {
    static ARCH: LazyLock<Arch> = LazyLock::new(|| match std::env::var("FLOWWARDEN_VECTORS").as_deref() {
        Ok("none") => Arch::Scalar,
        #[cfg(target_arch = "x86_64")]
        Ok("avx2") => pulp::x86::V3::try_new().map_or(Arch::Scalar, Arch::V3),
        _ => Arch::new(),
    });
    *ARCH
}

/// Compiles an expression once for each instruction set, and runs the version that [`get_arch`] selects.
///
/// The target features apply only to inlined code, so every function that the expression calls must be
/// `#[inline(always)]`.
macro_rules! dispatch {
    (|$simd:ident| $body:expr) => {
        match $crate::kernel::get_arch() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => $crate::kernel::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => $crate::kernel::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => $crate::kernel::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            _ => {
                let $simd = pulp::Scalar::new();
                $crate::kernel::vectorize(
                    $simd,
                    #[inline(always)]
                    || $body,
                )
            }
        }
    };
}
pub(crate) use dispatch;

/// The `FnOnce` bound matters: any other kind of closure is called through a shim that is not inlined.
#[inline(always)]
pub(crate) fn vectorize<S: Simd, T>(simd: S, body: impl FnOnce() -> T) -> T {
    simd.vectorize(body)
}

/// One SIMD register of floats, with arithmetic operators.
#[derive(Clone, Copy)]
pub(crate) struct Vector<S: Simd>(S, S::f32s);

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    /// # Safety
    /// `floats` must be valid for reading at least `index + 1` vectors.
    #[inline(always)]
    pub unsafe fn read(simd: S, floats: *const f32, index: usize) -> Self {
        // SAFETY: guaranteed by the caller; a vector is `F32_LANES` floats.
        Self(simd, unsafe { floats.cast::<S::f32s>().add(index).read_unaligned() })
    }

    /// # Safety
    /// `floats` must be valid for writing at least `index + 1` vectors.
    #[inline(always)]
    pub unsafe fn write(self, floats: *mut f32, index: usize) {
        // SAFETY: as in `read`.
        unsafe { floats.cast::<S::f32s>().add(index).write_unaligned(self.1) }
    }

    /// `self * factor + addend`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, addend.1))
    }

    /// Lane by lane, `if self > other { then } else { otherwise }`.
    #[inline(always)]
    pub fn select_if_greater(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0, self.0.select_f32s(self.0.greater_than_f32s(self.1, other.1), then.1, otherwise.1))
    }

    /// Lane by lane, `if self == other { then } else { otherwise }`.
    #[inline(always)]
    pub fn select_if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0, self.0.select_f32s(self.0.equal_f32s(self.1, other.1), then.1, otherwise.1))
    }

    /// The leaky ReLU. A `slope` of 0 is the ReLU and 1 is the identity. NaN is propagated.
    #[inline(always)]
    pub fn leaky_relu(self, slope: f32) -> Self {
        self.leaky_relu_backward(self, slope)
    }

    /// Backpropagates `gradient` through the leaky ReLU of these values.
    #[inline(always)]
    pub fn leaky_relu_backward(self, gradient: Self, slope: f32) -> Self {
        self.select_if_greater(Self::splat(self.0, 0.0), gradient, gradient * Self::splat(self.0, slope))
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, $instruction:ident) => {
        impl<S: Simd> $name for Vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.1))
            }
        }
    };
}
operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);

/// The columns of a row that one vector covers: a full register, or the remainder at the end of the row.
#[derive(Clone, Copy)]
pub(crate) struct LaneRange<S> {
    simd: S,
    pub start: usize,
    count: usize,
}

impl<S: Simd> LaneRange<S> {
    #[inline(always)]
    pub fn new(simd: S, start: usize, columns: usize) -> Self {
        Self { simd, start, count: (columns - start).min(S::F32_LANES) }
    }

    /// The first full register of a row that is known to be at least that long.
    #[inline(always)]
    pub fn full(simd: S) -> Self {
        Self::new(simd, 0, S::F32_LANES)
    }

    /// Loads these columns of the row that starts at `row_offset`. Lanes past the end of the row are unspecified.
    #[inline(always)]
    pub fn load(self, data: &[f32], row_offset: usize) -> Vector<S> {
        let offset = row_offset + self.start;
        match data.get(offset..offset + S::F32_LANES) {
            // SAFETY: the slice is a whole vector.
            Some(floats) => unsafe { Vector::read(self.simd, floats.as_ptr(), 0) },
            None => Vector(self.simd, self.simd.partial_load_f32s(&data[offset..offset + self.count])),
        }
    }

    #[inline(always)]
    pub fn store(self, data: &mut [f32], row_offset: usize, value: Vector<S>) {
        let offset = row_offset + self.start;
        if self.count == S::F32_LANES {
            // SAFETY: the slice is a whole vector.
            unsafe { value.write(data[offset..offset + S::F32_LANES].as_mut_ptr(), 0) };
        } else {
            self.simd.partial_store_f32s(&mut data[offset..offset + self.count], value.1);
        }
    }

    #[inline(always)]
    pub fn accumulate(self, data: &mut [f32], row_offset: usize, value: Vector<S>) {
        self.store(data, row_offset, self.load(data, row_offset) + value);
    }
}

/// Calls `body` for each vector of a row of `columns` floats.
#[inline(always)]
pub(crate) fn for_each_vector<S: Simd>(simd: S, columns: usize, mut body: impl FnMut(LaneRange<S>)) {
    let full_count = columns / S::F32_LANES;
    for index in 0..full_count {
        body(LaneRange { simd, start: index * S::F32_LANES, count: S::F32_LANES });
    }
    if full_count * S::F32_LANES < columns {
        body(LaneRange::new(simd, full_count * S::F32_LANES, columns));
    }
}

/// Computes `e^x` with a relative error of about 1e-7 for `|x| < 80`. It auto-vectorizes and is bit-identical on every
/// processor.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding 1.5 * 2^23 rounds to an integer and leaves that integer in the low bits.
    const ROUNDING_BIAS: f32 = 12_582_912.0;
    let x = x.clamp(-80.0, 80.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDING_BIAS;
    let power = shifted - ROUNDING_BIAS;
    // ln 2 is split into two parts. The first has so few bits that its product with the integer is exact.
    let r = x - power * 0.693_359_4 + power * 2.121_944_4e-4;
    let tail = 0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)))));
    (1.0 + r + r * r * tail) * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_matches_the_standard_library() {
        for step in -7900..7900 {
            let x = step as f32 / 100.0;
            assert!((super::exp(x) / x.exp() - 1.0).abs() < 3e-7, "at {x}");
        }
    }
}
