use crate::jit::{Data, Fault, Function, Result, Slice, SliceMut, Tensor, Type, interp};

/// A compiled function: immutable, and shared between threads.
pub struct Program {
    function: Function,
    updated: usize,
    results: Vec<Type>,
}

/// The memory that one call at a time works in.
pub struct Workspace;

impl Program {
    /// Optimises and compiles.
    pub fn compile(function: &Function) -> Result<Self> {
        Self::compile_updating(function, 0)
    }

    /// As `compile`, but the first `updated` parameters are read from the buffers of the first
    /// `updated` results, and changed in place. Calls pass only the other parameters as arguments.
    pub fn compile_updating(function: &Function, updated: usize) -> Result<Self> {
        Ok(Self { function: function.clone(), updated, results: function.result_types() })
    }

    /// The optimised function.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn arg_types(&self) -> &[Type] {
        &self.function.param_types()[self.updated..]
    }

    pub fn result_types(&self) -> &[Type] {
        &self.results
    }

    /// Whether a call may take long enough to be worth releasing a lock for.
    pub fn is_slow(&self) -> bool {
        false
    }

    /// The size of a workspace, known before any is allocated.
    pub fn workspace_bytes(&self) -> usize {
        0
    }

    pub fn workspace(&self) -> Workspace {
        Workspace
    }

    /// # Panics
    /// If a slice does not have its tensor's element type and size.
    pub fn call(&self, args: &[Slice<'_>], results: &mut [SliceMut<'_>], _: &mut Workspace) -> Result<(), Fault> {
        let slices = results[..self.updated].iter().map(SliceMut::as_slice).chain(args.iter().copied());
        let tensor = |(slice, ty): (Slice<'_>, _)| Tensor::collect(ty, (0..slice.len()).map(|at| slice.get(at)));
        let args: Vec<_> = slices.zip(self.function.param_types()).map(tensor).collect();
        for (slice, tensor) in results.iter_mut().zip(interp::interpret(&self.function, &args)?) {
            tensor.iter().enumerate().for_each(|(at, element)| slice.set(at, element));
        }
        Ok(())
    }

    /// [`call`](Self::call) for a program over float64 alone. It adds a nanosecond or two.
    pub fn call_f64<const A: usize, const R: usize>(
        &self,
        args: [&[f64]; A],
        results: [&mut [f64]; R],
        workspace: &mut Workspace,
    ) -> Result<(), Fault> {
        self.call(&args.map(Slice::F64), &mut results.map(SliceMut::F64), workspace)
    }

    /// One call that allocates its own workspace and results.
    pub fn run(&self, args: &[Tensor]) -> Result<Vec<Tensor>, Fault> {
        let args: Vec<_> = args.iter().map(Tensor::stored_in_full).collect();
        let mut results: Vec<_> = self.results.iter().map(Data::zeros).collect();
        self.call(
            &args.iter().map(|arg| arg.storage().as_slice()).collect::<Vec<_>>(),
            &mut results.iter_mut().map(Data::as_mut_slice).collect::<Vec<_>>(),
            &mut self.workspace(),
        )?;
        Ok(self.results.iter().zip(results).map(|(ty, data)| Tensor::new(&ty.shape, data)).collect())
    }
}
