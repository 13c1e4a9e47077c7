//! Type erasure without allocations or virtual calls. This is the crate's only unsafe code.
//!
//! Nothing here is shared between threads, and each of the three parts keeps its invariant behind
//! private fields:
//!
//! - [`Inline`]: `info` is that of the one type `T` whose value it owns. `space` holds that `T` if
//!   it fits, and otherwise a `Box<T>`. `T` is `Send`.

//! - The pool: a block in class `n` is from the global allocator, has the size of `n` words and the
//!   alignment of one, holds no value, and has no other owner.
//! - [`Lent`]: while there is an `owner`, nothing but `future` and `shared` refers to it. The future
//!   is dropped before the owner is given back or dropped, and no reference that it has can get out.

use std::alloc::{Layout, dealloc};
use std::any::{Any, TypeId, type_name};
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::{MaybeUninit, needs_drop};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::Poll;

use crate::send_fn::SendFn;

type Space = MaybeUninit<[usize; 3]>;

pub(crate) struct TypeInfo {
    id: TypeId,
    name: fn() -> &'static str,
    /// Drops what an [`Inline`] of this type holds, unless that takes nothing.
    drop: Option<unsafe fn(&mut Space)>,
}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Space>() && align_of::<T>() <= align_of::<Space>()
}

impl TypeInfo {
    #[inline(always)]
    pub(crate) fn of<T: Any>() -> &'static Self {
        /// # Safety
        /// `space` must hold a `T` as an `Inline` does, and not be used again.
        unsafe fn drop<T>(space: &mut Space) {
            // SAFETY: the caller's promise.
            std::mem::drop(unsafe { read::<T>(space) });
        }
        const {
            &Self {
                id: TypeId::of::<T>(),
                name: type_name::<T>,
                drop: if needs_drop::<T>() || !fits::<T>() { Some(drop::<T>) } else { None },
            }
        }
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> TypeId {
        self.id
    }

    #[inline(always)]
    pub(crate) fn is<T: Any>(&self) -> bool {
        // One type may have several copies of its info, so the addresses can only confirm.
        std::ptr::eq(self, Self::of::<T>()) || self.id == TypeId::of::<T>()
    }

    pub(crate) fn name(&self) -> &'static str {
        (self.name)()
    }
}

/// # Safety
/// `space` must hold a `T` as an `Inline` does, and not be used again.
#[inline(always)]
unsafe fn read<T>(space: &Space) -> T {
    let space = space.as_ptr();
    // SAFETY: `Inline::put` wrote one of these two, by the same test.
    unsafe { if fits::<T>() { space.cast::<T>().read() } else { *space.cast::<Box<T>>().read() } }
}

/// A `Box<dyn Any + Send>` that holds up to three words in place.
pub(crate) struct Inline {
    /// In a cell, as the value may have interior mutability. That also makes this `!Sync`.
    space: Cell<Space>,
    info: &'static TypeInfo,
    owns: PhantomData<Box<dyn Any + Send>>,
}

impl Inline {
    #[inline(always)]
    pub(crate) fn new<T: Any + Send>(value: T) -> Self {
        let space = Cell::new(Space::uninit());
        let mut inline = Self { space, info: TypeInfo::of::<()>(), owns: PhantomData };
        inline.put(value);
        inline
    }

    /// Stores `value` in place of a `()`. Any other value that was here leaks.
    #[inline(always)]
    pub(crate) fn put<T: Any + Send>(&mut self, value: T) {
        let space = self.space.as_ptr();
        // SAFETY: `fits` has checked the size and the alignment, and a `Box<T>` is one word.
        unsafe {
            match fits::<T>() {
                true => space.cast::<T>().write(value),
                false => space.cast::<Box<T>>().write(Box::new(value)),
            }
        }
        self.info = TypeInfo::of::<T>();
    }

    #[inline(always)]
    pub(crate) fn info(&self) -> &'static TypeInfo {
        self.info
    }

    #[inline]
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        let space = self.space.as_ptr();
        // SAFETY: the type is checked, and the reference borrows `self`.
        self.info.is::<T>().then(|| unsafe {
            if fits::<T>() { &*space.cast::<T>() } else { &**space.cast::<Box<T>>() }
        })
    }

    #[inline(always)]
    pub(crate) fn get_mut<T: Any>(&mut self) -> Option<&mut T> {
        let space = self.space.as_ptr();
        // SAFETY: the type is checked, and the reference borrows `self` exclusively.
        self.info.is::<T>().then(|| unsafe {
            if fits::<T>() { &mut *space.cast::<T>() } else { &mut **space.cast::<Box<T>>() }
        })
    }

    /// Takes the value if it is a `T`, and leaves a `()`.
    #[inline(always)]
    pub(crate) fn take<T: Any>(&mut self) -> Option<T> {
        self.info.is::<T>().then(|| {
            // Any space holds a `()`, so the `T` is not used again.
            self.info = TypeInfo::of::<()>();
            // SAFETY: the type was checked.
            unsafe { read(self.space.get_mut()) }
        })
    }
}

impl Drop for Inline {
    #[inline]
    fn drop(&mut self) {
        if let Some(drop) = self.info.drop {
            // SAFETY: it is the function for the type that `space` holds.
            unsafe { drop(self.space.get_mut()) }
        }
    }
}

const WORD: usize = size_of::<usize>();
/// Blocks of up to 4 KiB are pooled, on a 64-bit machine.
const CLASSES: usize = 512;
/// A thread's pool holds at most this many bytes.
const MAX_POOLED_BYTES: usize = 256 << 10;

type Link = Option<NonNull<u8>>;

/// For each size, a list of free blocks that is threaded through their first words.
struct Pool {
    classes: [Cell<Link>; CLASSES],
    bytes: Cell<usize>,
}

thread_local! {
    static POOL: Pool =
        const { Pool { classes: [const { Cell::new(None) }; CLASSES], bytes: Cell::new(0) } };
}

#[inline(always)]
fn class_of(layout: Layout) -> Option<usize> {
    let class = layout.size() / WORD;
    (layout.align() == align_of::<Link>()
        && layout.size() == class * WORD
        && (1..CLASSES).contains(&class))
    .then_some(class)
}

impl Pool {
    #[inline(always)]
    fn pop(&self, class: usize) -> Link {
        let block = self.classes[class].get()?;
        // SAFETY: `push` wrote the link there.
        self.classes[class].set(unsafe { block.cast::<Link>().read() });
        self.bytes.update(|bytes| bytes - class * WORD);
        Some(block)
    }

    /// Returns false if the pool is full.
    ///
    /// # Safety
    /// The block must be one of `class`, as the module's invariant says.
    #[inline(always)]
    unsafe fn push(&self, class: usize, block: NonNull<u8>) -> bool {
        let has_room = self.bytes.get() + class * WORD <= MAX_POOLED_BYTES;
        if has_room {
            // SAFETY: the block is ours, and has room for a word.
            unsafe { block.cast::<Link>().write(self.classes[class].replace(Some(block))) };
            self.bytes.update(|bytes| bytes + class * WORD);
        }
        has_room
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for class in 1..CLASSES {
            while let Some(block) = self.pop(class) {
                // SAFETY: this is the layout of the class.
                unsafe {
                    let layout =
                        Layout::from_size_align_unchecked(class * WORD, align_of::<Link>());
                    dealloc(block.as_ptr(), layout);
                }
            }
        }
    }
}

/// As `Box::pin(make())`, but with a block from this thread's pool if it has one.
#[inline(always)]
pub(crate) fn pin_pooled<T>(make: impl FnOnce() -> T) -> Pin<Box<T>> {
    let pooled =
        class_of(Layout::new::<T>()).and_then(|class| POOL.try_with(|it| it.pop(class)).ok()?);
    let block = match pooled {
        // SAFETY: the block is from the global allocator, has the layout of `T`, and is now ours.
        Some(block) => unsafe { Box::from_raw(block.cast::<MaybeUninit<T>>().as_ptr()) },
        None => Box::new_uninit(),
    };
    Box::into_pin(Box::write(block, make()))
}

/// As `drop(boxed)`, but the block goes to this thread's pool if that has room.
#[inline(always)]
pub(crate) fn recycle<T: ?Sized>(boxed: Pin<Box<T>>) {
    let layout = Layout::for_value(&*boxed);
    let Some(class) = class_of(layout) else { return };
    // SAFETY: the value is dropped where it is pinned, and only then is its block reused. If the
    // drop panics, the block leaks. `class_of` has checked that the layout is the class's.
    unsafe {
        let value = NonNull::new_unchecked(Box::into_raw(Pin::into_inner_unchecked(boxed)));
        value.drop_in_place();
        if POOL.try_with(|pool| pool.push(class, value.cast())) != Ok(true) {
            dealloc(value.cast().as_ptr(), layout);
        }
    }
}

/// A future together with the box that it borrows from. An `async` block that owns the box would do
/// the same, but could not show `C` to its poller, nor be inlined into it.
pub(crate) struct Lent<T, C, F> {
    /// Pinned whenever this is.
    future: Option<F>,
    shared: NonNull<C>,
    owner: Option<RawBox<T>>,
}

/// A box that may be moved while there are references into it.
struct RawBox<T>(NonNull<T>);

impl<T> Drop for RawBox<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the future that borrowed from it has been dropped.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

// SAFETY: it owns a `T` and an `F`, and has a `&C`.
unsafe impl<T: Send, C: Sync, F: Send> Send for Lent<T, C, F> {}

/// Makes the future that calls `handler` with the two parts of `owner`. Without the first, it gives
/// `None`.
#[inline(always)]
pub(crate) fn lend<T, A: Send + 'static, C: Sync + 'static, M: Send + 'static, O, H>(
    owner: Box<T>,
    split: impl FnOnce(&mut T) -> (Option<&mut A>, &C),
    handler: H,
    message: M,
) -> Lent<T, C, impl Future<Output = Option<O>> + Send>
where
    H: for<'a> SendFn<(&'a mut A, M, &'a C), O> + Send + 'static,
{
    let mut owner = RawBox(NonNull::from(Box::leak(owner)));
    // SAFETY: the owner outlives the future. `split` and `handler` work for any lifetime, and `O`
    // depends on none, so they cannot keep these references anywhere else.
    let (exclusive, shared) = split(unsafe { owner.0.as_mut() });
    let exclusive: Option<&'static mut A> =
        exclusive.map(|it| unsafe { &mut *std::ptr::from_mut(it) });
    let shared: &'static C = unsafe { &*std::ptr::from_ref(shared) };
    let future = async move { Some(handler.invoke((exclusive?, message, shared)).await) };
    Lent { future: Some(future), shared: shared.into(), owner: Some(owner) }
}

impl<T, C, F: Future> Lent<T, C, F> {
    /// Puts one that has not been polled in the place of this one.
    #[inline(always)]
    pub(crate) fn fill(mut self: Pin<&mut Self>, new: Self) {
        if self.owner.is_some() {
            return self.set(new);
        }
        // SAFETY: without an owner there is no future, so nothing that is pinned is overwritten.
        unsafe { std::ptr::from_mut(self.get_unchecked_mut()).write(new) }
    }

    /// The shared part, and a way to poll the future. It is `None` once the owner has been taken.
    #[inline(always)]
    #[expect(clippy::type_complexity, reason = "an alias cannot hold `impl Trait`")]
    pub(crate) fn parts(
        self: Pin<&mut Self>,
    ) -> Option<(&C, impl FnOnce(&mut std::task::Context<'_>) -> Poll<F::Output>)> {
        // SAFETY: the future is not moved. As it is there, so is the owner that `shared` points into.
        unsafe {
            let Self { future, shared, .. } = self.get_unchecked_mut();
            let future = Pin::new_unchecked(future.as_mut()?);
            Some((shared.as_ref(), |cx: &mut std::task::Context<'_>| future.poll(cx)))
        }
    }

    /// Drops the future, and gives the box back.
    #[inline(always)]
    pub(crate) fn take_owner(self: Pin<&mut Self>) -> Option<Box<T>> {
        // SAFETY: the future is dropped in its place, after which nothing refers to the owner.
        unsafe {
            let Self { future, owner, .. } = self.get_unchecked_mut();
            // It is `None` afterwards even if a destructor panics, which the panic hook reports.
            let _ = catch_unwind(AssertUnwindSafe(|| *future = None));
            Some(Box::from_raw(std::mem::ManuallyDrop::new(owner.take()?).0.as_ptr()))
        }
    }
}
