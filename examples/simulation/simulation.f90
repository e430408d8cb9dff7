! Swings some damped pendulums, and trains a network on their motion as they go.
!
!   gfortran simulation.f90 $(pkg-config --libs gradatim) -o simulation
!   ./simulation pendulum.gstep trained.gstep

! The part of gradatim/c_api.h that the program uses.
module gradatim
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none

  integer(c_int32_t), parameter :: gradatim_f32 = 6

  ! Shapes are row-major, so they list an array's extents from last to first.
  type, bind(c) :: gradatim_tensor
    type(c_ptr) :: data
    integer(c_int32_t) :: dtype, rank
    type(c_ptr) :: shape
  end type

  interface
    integer(c_int32_t) function gradatim_load(path, step) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_ptr), intent(out) :: step
    end function

    integer(c_int32_t) function gradatim_run(step, entry, arguments, argument_count, &
                                             results, result_count) bind(c)
      import
      type(c_ptr), value :: step
      character(kind=c_char), intent(in) :: entry(*)
      type(gradatim_tensor) :: arguments(*), results(*)
      integer(c_size_t), value :: argument_count, result_count
    end function

    integer(c_int32_t) function gradatim_save(step, path) bind(c)
      import
      type(c_ptr), value :: step
      character(kind=c_char), intent(in) :: path(*)
    end function

    subroutine gradatim_free(step) bind(c)
      import
      type(c_ptr), value :: step
    end subroutine

    type(c_ptr) function gradatim_last_error() bind(c)
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  subroutine require(status)
    integer(c_int32_t), intent(in) :: status
    character(kind=c_char), pointer :: message(:)

    if (status == 0) return
    call c_f_pointer(gradatim_last_error(), message, [strlen(gradatim_last_error())])
    write (error_unit, '(*(a))') message
    stop 1
  end subroutine
end module

program simulation
  use gradatim
  implicit none

  integer, parameter :: pendulums = 32, ticks = 2000
  real(c_float), parameter :: dt = 0.02
  ! An angle and a speed for each. The step reads these arrays where they lie.
  real(c_float), target :: motion(2, pendulums), acceleration(pendulums), loss
  real(c_float), target :: probe(2) = [0.5, 0.0], predicted
  integer(c_int64_t), target :: extents(2) = [pendulums, 2], one_row(2) = [1, 2]
  type(gradatim_tensor) :: arguments(2), results(1)
  type(c_ptr) :: step
  character(len=4096) :: from, to
  integer :: i, tick

  if (command_argument_count() /= 2) then
    write (error_unit, '(a)') 'usage: simulation STEP_FILE NEW_STEP_FILE'
    stop 2
  end if
  call get_command_argument(1, from)
  call get_command_argument(2, to)
  call require(gradatim_load(trim(from)//c_null_char, step))

  arguments(1) = gradatim_tensor(c_loc(motion), gradatim_f32, 2, c_loc(extents))
  arguments(2) = gradatim_tensor(c_loc(acceleration), gradatim_f32, 1, c_loc(extents))
  results(1) = gradatim_tensor(c_loc(loss), gradatim_f32, 0, c_null_ptr)
  motion(1, :) = [(2.5*i/pendulums, i=1, pendulums)]
  motion(2, :) = 0

  do tick = 0, ticks
    acceleration = true_acceleration(motion(1, :), motion(2, :))
    call require(gradatim_run(step, 'train'//c_null_char, arguments, 2_c_size_t, &
                              results, 1_c_size_t))
    if (mod(tick, 500) == 0) print '(a, i4, a, f8.6)', 'tick ', tick, '  loss ', loss
    motion(2, :) = motion(2, :) + dt*acceleration
    motion(1, :) = motion(1, :) + dt*motion(2, :)
  end do

  arguments(1) = gradatim_tensor(c_loc(probe), gradatim_f32, 2, c_loc(one_row))
  results(1) = gradatim_tensor(c_loc(predicted), gradatim_f32, 1, c_loc(one_row))
  call require(gradatim_run(step, 'predict'//c_null_char, arguments, 1_c_size_t, &
                            results, 1_c_size_t))
  print '(a, f6.3, a, f6.3)', 'predicted ', predicted, '  true ', &
    true_acceleration(probe(1), probe(2))

  call require(gradatim_save(step, trim(to)//c_null_char))
  call gradatim_free(step)

contains

  elemental real(c_float) function true_acceleration(angle, speed)
    real(c_float), intent(in) :: angle, speed
    true_acceleration = -sin(angle) - 0.02*speed
  end function
end program
