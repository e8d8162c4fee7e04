//! The multiply-add of the 8-bit integer matrix product.
//!
//! Four bytes occupy one float's storage, so the int8 product shares its layout, tiling and threading with the f32
//! product. Each lane adds four products to a 32-bit accumulator. With weights within ±63 no intermediate saturates, so
//! every processor computes the same sums.
#![allow(unsafe_code)]

use std::mem::transmute_copy;

use pulp::Simd;

use super::tile::{GemmBlock, MultiplyAdd};
use super::{Vector, dispatch, get_arch};

/// The offset subtracted from a quantized input: ARM multiplies two signed bytes, and x86 an unsigned by a signed byte.
pub(crate) const INPUT_OFFSET: u8 = if cfg!(target_arch = "aarch64") { 128 } else { 0 };

/// Uses the dot-product instruction (VNNI or `sdot`) if `HAS_DOT_PRODUCT`, and otherwise pairwise 16-bit sums.
struct Int8MultiplyAdd<const HAS_DOT_PRODUCT: bool>;

impl<const HAS_DOT_PRODUCT: bool> MultiplyAdd for Int8MultiplyAdd<HAS_DOT_PRODUCT> {
    #[inline(always)]
    fn multiply_add<S: Simd>(left: Vector<S>, right: Vector<S>, sum: Vector<S>) -> Vector<S> {
        // SAFETY: a vector consists of its lanes and a zero-sized token, and exists only if the processor supports that
        // lane count. `HAS_DOT_PRODUCT` is set only by `compute_with_dot_product`.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            {
                use std::arch::x86_64::*;
                if S::F32_LANES == 16 {
                    let [left, right, sum] = [transmute_copy(&left), transmute_copy(&right), transmute_copy(&sum)];
                    return transmute_copy(&match HAS_DOT_PRODUCT {
                        true => _mm512_dpbusd_epi32(sum, left, right),
                        false => _mm512_add_epi32(
                            sum,
                            _mm512_madd_epi16(_mm512_maddubs_epi16(left, right), _mm512_set1_epi16(1)),
                        ),
                    });
                }
                if S::F32_LANES == 8 {
                    let pairs = _mm256_maddubs_epi16(transmute_copy(&left), transmute_copy(&right));
                    return transmute_copy(&_mm256_add_epi32(
                        transmute_copy(&sum),
                        _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)),
                    ));
                }
            }
            #[cfg(target_arch = "aarch64")]
            if S::F32_LANES == 4 {
                use std::arch::aarch64::*;
                let ([left, right], mut sum): ([int8x16_t; 2], int32x4_t) =
                    ([transmute_copy(&left), transmute_copy(&right)], transmute_copy(&sum));
                if HAS_DOT_PRODUCT {
                    // The `sdot` intrinsic is unstable.
                    std::arch::asm!(
                        ".arch_extension dotprod",
                        "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                        inout(vreg) sum, in(vreg) left, in(vreg) right, options(pure, nomem, nostack, preserves_flags),
                    );
                } else {
                    let pairs = vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right));
                    sum = vpadalq_s16(sum, pairs);
                }
                return transmute_copy(&sum);
            }
            assert_eq!(S::F32_LANES, 1);
            let (left, right): ([u8; 4], [i8; 4]) = (transmute_copy(&left), transmute_copy(&right));
            let to_i32 = |byte: u8| i32::from(byte.wrapping_add(INPUT_OFFSET)) - i32::from(INPUT_OFFSET);
            let products: i32 = left.into_iter().zip(right).map(|(left, right)| to_i32(left) * i32::from(right)).sum();
            transmute_copy(&products.wrapping_add(transmute_copy(&sum)))
        }
    }
}

impl GemmBlock<'_> {
    /// # Safety
    /// As for [`Self::run`].
    pub(super) unsafe fn run_int8(&self) {
        // SAFETY: the caller upholds the contract of `run`, and the dot-product instruction is detected before use.
        unsafe {
            match get_arch() {
                #[cfg(target_arch = "x86_64")]
                pulp::Arch::V4(simd) if is_x86_feature_detected!("avx512vnni") => self.compute_with_dot_product(simd),
                #[cfg(target_arch = "aarch64")]
                pulp::Arch::Neon(simd) if std::arch::is_aarch64_feature_detected!("dotprod") => {
                    self.compute_with_dot_product(simd)
                }
                _ => dispatch!(|simd| self.compute::<_, Int8MultiplyAdd<false>>(simd)),
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], and the processor must support the enabled target features.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    #[cfg_attr(
        target_arch = "x86_64",
        target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni")
    )]
    #[cfg_attr(target_arch = "aarch64", target_feature(enable = "dotprod"))]
    unsafe fn compute_with_dot_product<S: Simd>(&self, simd: S) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.compute::<S, Int8MultiplyAdd<true>>(simd) }
    }
}
