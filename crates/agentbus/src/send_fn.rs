//! A bound for async closures whose futures are `Send`.

/// An async function or closure whose future is `Send`, which `AsyncFn` cannot yet say.
///
/// It is implemented for all such functions of one to three arguments.
#[diagnostic::on_unimplemented(
    message = "this handler's future cannot be sent between threads, or its signature is wrong",
    note = "a handler must not hold an `Rc`, a `MutexGuard` or the like across an `.await`"
)]
pub trait SendFn<Args, Output> {
    /// What a call gives.
    type Future: Future<Output = Output> + Send;

    /// Calls it, with its arguments as a tuple.
    fn invoke(self, args: Args) -> Self::Future;
}

macro_rules! send_fn {
    ($($arg:ident: $Arg:ident),+) => {
        impl<F, Fut, $($Arg),+> SendFn<($($Arg,)+), Fut::Output> for F
        where
            F: FnOnce($($Arg),+) -> Fut,
            Fut: Future + Send,
        {
            type Future = Fut;

            #[inline(always)]
            fn invoke(self, ($($arg,)+): ($($Arg,)+)) -> Fut {
                self($($arg),+)
            }
        }
    };
}
send_fn!(a: A);
send_fn!(a: A, b: B);
send_fn!(a: A, b: B, c: C);
