! libdtrain for Fortran 2008. dtrain.h says what each call does; here indices count from 1, a name that is missing
! is empty, and a column of x(inputs, rows) is one row. Compile this file with your program, by the same compiler.
module dtrain
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: dtrain_last_error, dtrain_version, dtrain_model_open, dtrain_model_close, dtrain_model_inputs, &
            dtrain_model_outputs, dtrain_model_input_shape, dtrain_model_takes_sentences, dtrain_model_classes, &
            dtrain_model_class_name, dtrain_model_input_name, dtrain_model_target_name, dtrain_model_metadata, &
            dtrain_context_create, dtrain_context_destroy, dtrain_predict

  integer, parameter, public :: DTRAIN_OK = 0, DTRAIN_FAILED = 1, DTRAIN_BAD_INPUT = 2

  type, public :: dtrain_model
    type(c_ptr), private :: handle = c_null_ptr
  end type

  type, public :: dtrain_context
    type(c_ptr), private :: handle = c_null_ptr
  end type

  ! status = dtrain_predict(context, x, y), for one row or many, of real(4) or real(8). Arrays whose sizes do not
  ! fit the model are DTRAIN_BAD_INPUT.
  interface dtrain_predict
    module procedure predict_row, predict_rows, predict_row_double, predict_rows_double
  end interface

  abstract interface
    type(c_ptr) function gives_text() bind(c)
      import
    end function
    subroutine frees(handle) bind(c)
      import
      type(c_ptr), value :: handle
    end subroutine
    integer(c_size_t) function gives_size(handle) bind(c)
      import
      type(c_ptr), value :: handle
    end function
    type(c_ptr) function gives_name(model, index) bind(c)
      import
      type(c_ptr), value :: model
      integer(c_size_t), value :: index
    end function
  end interface

  procedure(gives_text), bind(c, name="dtrain_last_error") :: c_last_error
  procedure(gives_text), bind(c, name="dtrain_version") :: c_version
  procedure(frees), bind(c, name="dtrain_model_close") :: c_close
  procedure(frees), bind(c, name="dtrain_context_destroy") :: c_destroy
  procedure(gives_size), bind(c, name="dtrain_model_inputs") :: c_inputs
  procedure(gives_size), bind(c, name="dtrain_model_outputs") :: c_outputs
  procedure(gives_size), bind(c, name="dtrain_model_input_rank") :: c_input_rank
  procedure(gives_size), bind(c, name="dtrain_model_classes") :: c_classes
  procedure(gives_size), bind(c, name="strlen") :: c_strlen
  procedure(gives_name), bind(c, name="dtrain_model_class_name") :: c_class_name
  procedure(gives_name), bind(c, name="dtrain_model_input_name") :: c_input_name
  procedure(gives_name), bind(c, name="dtrain_model_target_name") :: c_target_name

  interface
    integer(c_int) function c_open(path, model) bind(c, name="dtrain_model_open")
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_ptr), intent(out) :: model
    end function
    integer(c_size_t) function c_input_size(model, axis) bind(c, name="dtrain_model_input_size")
      import
      type(c_ptr), value :: model
      integer(c_size_t), value :: axis
    end function
    integer(c_int) function c_takes_sentences(model) bind(c, name="dtrain_model_takes_sentences")
      import
      type(c_ptr), value :: model
    end function
    type(c_ptr) function c_metadata(model, key) bind(c, name="dtrain_model_metadata")
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: key(*)
    end function
    integer(c_int) function c_create(model, context) bind(c, name="dtrain_context_create")
      import
      type(c_ptr), value :: model
      type(c_ptr), intent(out) :: context
    end function
    integer(c_int) function c_check(context, rows, x_values, y_values) bind(c, name="dtrain_check_arrays")
      import
      type(c_ptr), value :: context
      integer(c_size_t), value :: rows, x_values, y_values
    end function
    integer(c_int) function c_predict(context, x, rows, y) bind(c, name="dtrain_predict")
      import
      type(c_ptr), value :: context
      real(c_float), intent(in) :: x(*)
      integer(c_size_t), value :: rows
      real(c_float), intent(out) :: y(*)
    end function
    integer(c_int) function c_predict_double(context, x, rows, y) bind(c, name="dtrain_predict_double")
      import
      type(c_ptr), value :: context
      real(c_double), intent(in) :: x(*)
      integer(c_size_t), value :: rows
      real(c_double), intent(out) :: y(*)
    end function
  end interface

contains

  subroutine copy_text(address, text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: letters(:)
    text = ""
    if (.not. c_associated(address)) return
    call c_f_pointer(address, letters, [c_strlen(address)])
    text = transfer(letters, repeat(" ", size(letters)))
  end subroutine

  function dtrain_last_error() result(text)
    character(:), allocatable :: text
    call copy_text(c_last_error(), text)
  end function

  function dtrain_version() result(text)
    character(:), allocatable :: text
    call copy_text(c_version(), text)
  end function

  integer function dtrain_model_open(path, model) result(status)
    character(*), intent(in) :: path
    type(dtrain_model), intent(out) :: model
    status = c_open(trim(path)//c_null_char, model%handle)
  end function

  subroutine dtrain_model_close(model)
    type(dtrain_model), intent(inout) :: model
    call c_close(model%handle)
    model%handle = c_null_ptr
  end subroutine

  integer function dtrain_model_inputs(model)
    type(dtrain_model), intent(in) :: model
    dtrain_model_inputs = int(c_inputs(model%handle))
  end function

  integer function dtrain_model_outputs(model)
    type(dtrain_model), intent(in) :: model
    dtrain_model_outputs = int(c_outputs(model%handle))
  end function

  ! In Fortran's order, from the fastest axis: x, y, channel for the layout "chw".
  function dtrain_model_input_shape(model) result(sizes)
    type(dtrain_model), intent(in) :: model
    integer, allocatable :: sizes(:)
    integer(c_size_t) :: axis
    sizes = [(int(c_input_size(model%handle, axis - 1)), axis=c_input_rank(model%handle), 1, -1)]
  end function

  logical function dtrain_model_takes_sentences(model)
    type(dtrain_model), intent(in) :: model
    dtrain_model_takes_sentences = c_takes_sentences(model%handle) /= 0
  end function

  integer function dtrain_model_classes(model)
    type(dtrain_model), intent(in) :: model
    dtrain_model_classes = int(c_classes(model%handle))
  end function

  function dtrain_model_class_name(model, index) result(text)
    type(dtrain_model), intent(in) :: model
    integer, intent(in) :: index
    character(:), allocatable :: text
    call copy_text(c_class_name(model%handle, int(index - 1, c_size_t)), text)
  end function

  function dtrain_model_input_name(model, index) result(text)
    type(dtrain_model), intent(in) :: model
    integer, intent(in) :: index
    character(:), allocatable :: text
    call copy_text(c_input_name(model%handle, int(index - 1, c_size_t)), text)
  end function

  function dtrain_model_target_name(model, index) result(text)
    type(dtrain_model), intent(in) :: model
    integer, intent(in) :: index
    character(:), allocatable :: text
    call copy_text(c_target_name(model%handle, int(index - 1, c_size_t)), text)
  end function

  function dtrain_model_metadata(model, key) result(text)
    type(dtrain_model), intent(in) :: model
    character(*), intent(in) :: key
    character(:), allocatable :: text
    call copy_text(c_metadata(model%handle, trim(key)//c_null_char), text)
  end function

  integer function dtrain_context_create(model, context) result(status)
    type(dtrain_model), intent(in) :: model
    type(dtrain_context), intent(out) :: context
    status = c_create(model%handle, context%handle)
  end function

  subroutine dtrain_context_destroy(context)
    type(dtrain_context), intent(inout) :: context
    call c_destroy(context%handle)
    context%handle = c_null_ptr
  end subroutine

  integer function check(context, x_shape, y_shape) result(status)
    type(dtrain_context), intent(in) :: context
    integer, intent(in) :: x_shape(2), y_shape(2)
    integer(c_size_t) :: x(2), y(2)
    x = x_shape
    y = y_shape
    status = c_check(context%handle, x(2), product(x), product(y))
    if (status == DTRAIN_OK) status = c_check(context%handle, y(2), product(x), product(y))
  end function

  integer function predict_row(context, x, y) result(status)
    type(dtrain_context), intent(in) :: context
    real(c_float), contiguous, intent(in) :: x(:)
    real(c_float), contiguous, intent(out) :: y(:)
    status = check(context, [size(x), 1], [size(y), 1])
    if (status == DTRAIN_OK) status = c_predict(context%handle, x, 1_c_size_t, y)
  end function

  integer function predict_rows(context, x, y) result(status)
    type(dtrain_context), intent(in) :: context
    real(c_float), contiguous, intent(in) :: x(:, :)
    real(c_float), contiguous, intent(out) :: y(:, :)
    status = check(context, shape(x), shape(y))
    if (status == DTRAIN_OK) status = c_predict(context%handle, x, size(x, 2, c_size_t), y)
  end function

  integer function predict_row_double(context, x, y) result(status)
    type(dtrain_context), intent(in) :: context
    real(c_double), contiguous, intent(in) :: x(:)
    real(c_double), contiguous, intent(out) :: y(:)
    status = check(context, [size(x), 1], [size(y), 1])
    if (status == DTRAIN_OK) status = c_predict_double(context%handle, x, 1_c_size_t, y)
  end function

  integer function predict_rows_double(context, x, y) result(status)
    type(dtrain_context), intent(in) :: context
    real(c_double), contiguous, intent(in) :: x(:, :)
    real(c_double), contiguous, intent(out) :: y(:, :)
    status = check(context, shape(x), shape(y))
    if (status == DTRAIN_OK) status = c_predict_double(context%handle, x, size(x, 2, c_size_t), y)
  end function

end module
