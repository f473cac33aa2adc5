! module MODEL: prints what the Fortran module says of a model of 2x3x4 inputs and 3 outputs, and predicts in every way.
program module_test
  use dtrain
  implicit none
  type(dtrain_model) :: model
  type(dtrain_context) :: context
  real :: x(24, 5), y(3, 5), row(3), turned(5, 3)
  real(8) :: doubles(3, 5), row_of_doubles(3)
  character(4096) :: path
  integer :: i

  call get_command_argument(1, path)
  if (dtrain_model_open("nowhere", model) /= DTRAIN_BAD_INPUT) error stop 1
  print '(a)', dtrain_last_error()
  if (dtrain_model_open(path, model) /= DTRAIN_OK) error stop 2
  if (dtrain_predict(context, x, y) /= DTRAIN_BAD_INPUT) error stop 3
  if (dtrain_context_create(model, context) /= DTRAIN_OK) error stop 4
  print '(*(g0, :, " "))', dtrain_model_input_shape(model), dtrain_model_classes(model), &
    dtrain_model_takes_sentences(model), dtrain_model_class_name(model, 1), dtrain_model_input_name(model, 24), &
    dtrain_model_target_name(model, 1), len(dtrain_model_class_name(model, 0)), dtrain_model_metadata(model, "net")
  print '(a)', dtrain_version()

  x = reshape([(i / 64.0, i=1, size(x))], shape(x))
  if (dtrain_predict(context, x, y) /= DTRAIN_OK) error stop 5
  if (dtrain_predict(context, x(:, 2), row) /= DTRAIN_OK) error stop 6
  if (dtrain_predict(context, dble(x), doubles) /= DTRAIN_OK) error stop 7
  if (dtrain_predict(context, dble(x(:, 2)), row_of_doubles) /= DTRAIN_OK) error stop 8
  if (any(row /= y(:, 2)) .or. any(doubles /= y) .or. any(row_of_doubles /= row)) error stop 9
  if (dtrain_predict(context, x, turned) /= DTRAIN_BAD_INPUT) error stop 10
  if (dtrain_predict(context, x(:, 1:4), y) /= DTRAIN_BAD_INPUT) error stop 11
  print '(a)', dtrain_last_error()
  print '(*(es17.8e3))', y
  call dtrain_context_destroy(context)
  call dtrain_model_close(model)
end program
