//! The Miller-Rabin test, which stays quick where trial division would take billions of steps.

/// With these bases the test is exact for every `u64`.
const BASES: [u64; 12] = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37];

pub(crate) fn is_prime(n: u64) -> bool {
    match BASES.into_iter().find(|&base| n.is_multiple_of(base)) {
        Some(factor) => n == factor,
        None => n > 1 && BASES.into_iter().all(|base| is_probable_prime(n, base)),
    }
}

fn is_probable_prime(n: u64, base: u64) -> bool {
    let twos = (n - 1).trailing_zeros();
    let first = power(base, (n - 1) >> twos, n);
    let squares = std::iter::successors(Some(first), |&x| Some(multiply(x, x, n)));
    first == 1 || squares.take(twos as usize).any(|x| x == n - 1)
}

fn power(mut base: u64, mut exponent: u64, modulus: u64) -> u64 {
    let mut result = 1;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result = multiply(result, base, modulus);
        }
        base = multiply(base, base, modulus);
        exponent >>= 1;
    }
    result
}

fn multiply(a: u64, b: u64, modulus: u64) -> u64 {
    (a as u128 * b as u128 % modulus as u128) as u64
}

#[cfg(test)]
mod tests {
    use super::is_prime;

    #[test]
    fn agrees_with_trial_division() {
        for n in 0..20_000u64 {
            assert_eq!(is_prime(n), n > 1 && (2..=n.isqrt()).all(|d| n % d != 0), "{n}");
        }
    }

    #[test]
    fn is_exact_for_large_numbers() {
        assert!(is_prime((1 << 61) - 1) && is_prime(u64::MAX - 58));
        // Composites that pass for the first four and the first eleven bases.
        assert!(!is_prime(151 * 751 * 28_351) && !is_prime(149_491 * 747_451 * 34_233_211));
    }
}
