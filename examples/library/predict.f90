! predict MODEL: reads rows of numbers from standard input, and prints each row's outputs.
program predict
  use dtrain
  implicit none
  type(dtrain_model) :: model
  type(dtrain_context) :: context
  real, allocatable :: x(:), y(:)
  character(4096) :: path
  integer :: ended

  call get_command_argument(1, path)
  if (dtrain_model_open(path, model) /= DTRAIN_OK) error stop dtrain_last_error()
  if (dtrain_context_create(model, context) /= DTRAIN_OK) error stop dtrain_last_error()
  if (dtrain_model_takes_sentences(model)) error stop 'This model needs a sentence a call.'
  allocate (x(dtrain_model_inputs(model)), y(dtrain_model_outputs(model)))
  do
    read (*, *, iostat=ended) x
    if (ended > 0) error stop 'Give numbers.'
    if (ended < 0) exit
    if (dtrain_predict(context, x, y) /= DTRAIN_OK) error stop dtrain_last_error()
    print '(*(es17.8e3))', y
  end do
  call dtrain_context_destroy(context)
  call dtrain_model_close(model)
  deallocate (x, y)
end program
